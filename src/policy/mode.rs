//! How the operator asks for a shaper and for XDP.

use std::str::FromStr;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum ShaperChoice {
    /// edt where the kernel has fq, else htb
    #[default]
    Auto,
    /// Departure times, released by fq
    Edt,
    /// HTB classes, for kernels without fq
    Htb,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum XdpChoice {
    /// Native XDP where the driver takes it without harm, else TC ingress
    #[default]
    Auto,
    /// In the driver
    Native,
    /// In the stack; this turns GRO off
    Generic,
    /// Classify at TC ingress
    Off,
}

impl FromStr for ShaperChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ValueEnum::from_str(text, true)
            .map_err(|_| format!("{text:?} is not a shaper: use auto, edt or htb"))
    }
}

impl FromStr for XdpChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ValueEnum::from_str(text, true)
            .map_err(|_| format!("{text:?} is not an XDP mode: use auto, native, generic or off"))
    }
}

super::deserialize_from_str!(ShaperChoice, "a shaper: auto, edt or htb");
super::deserialize_from_str!(XdpChoice, "an XDP mode: auto, native, generic or off");

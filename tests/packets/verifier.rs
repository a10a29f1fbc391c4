//! How near each program comes to the verifier's limit on this kernel.

use std::io::Write;

use viplane::datapath::{LoadOptions, Programs, ShaperKind};

const HALF_THE_LIMIT: u32 = 500_000;

#[test]
fn no_program_needs_half_of_the_verifiers_patience() {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    for shaper in [ShaperKind::Edt, ShaperKind::Htb, ShaperKind::None] {
        let options =
            LoadOptions { with_xdp: true, negotiates_ecn: true, ..LoadOptions::unattached(shaper) };
        let (programs, tables) = Programs::load(&options, None).unwrap();
        let mut infos = programs.infos().unwrap();
        infos.push(tables.flows().unwrap().program_info().unwrap());

        let counts =
            infos.iter().map(|info| format!("{} {}", info.name, info.verified_instructions));
        let counts = counts.collect::<Vec<_>>().join(", ");
        // Past the harness, so that each run's log has them.
        writeln!(std::io::stderr(), "verified on {}, {shaper:?}: {counts}", kernel.trim()).unwrap();
        assert!(infos.iter().all(|info| (1..HALF_THE_LIMIT).contains(&info.verified_instructions)));
    }
}

//! Symbols as people write them.

use cpp_demangle::{DemangleOptions, Symbol};

/// Without C++'s parameters and Rust's hashes, which make a frame long and tell little.
pub fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    let symbol = symbol.split_once('@').map_or(&*symbol, |(name, _version)| name);
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    // A C function named `f` would be read as the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol.as_bytes()).ok()).flatten();
    let options = DemangleOptions::new().no_params().no_return_type();
    parsed.and_then(|cpp| cpp.demangle_with_options(&options).ok()).unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_readable() {
        for (symbol, name) in [
            ("_ZN4gloo9allreduceERKNS_16AllreduceOptionsE", "gloo::allreduce"),
            ("_ZN6loader5batch4next17h0123456789abcdefE", "loader::batch::next"),
            ("_RNvNtCs1234_6loader5batch4next", "loader::batch::next"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("f", "f"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(super::demangle(symbol.as_bytes()), name);
        }
    }
}

fn main() -> std::process::ExitCode {
    viplane::main()
}

fn main() -> std::process::ExitCode {
    saltward_agent::main()
}

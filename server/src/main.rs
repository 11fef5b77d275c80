fn main() -> std::process::ExitCode {
    saltward::main()
}

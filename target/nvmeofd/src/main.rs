fn main() -> std::process::ExitCode {
    nvmeofd::main()
}

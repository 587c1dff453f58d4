//! The `limiterd` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    limiterd::run_cli(limiterd::Registry::default())
}

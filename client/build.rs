//! Generates the gRPC stubs from the proto, with no `protoc`.

#[path = "proto/rust/generate.rs"]
mod generate;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["limiter/v1/limiter.proto"], ["proto"])?;
    let stubs = tonic_prost_build::configure().build_transport(false).btree_map(".");
    generate::generate(stubs.build_server(false), files)
}

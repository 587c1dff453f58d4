//! Generates the gRPC stubs from the proto, with no `protoc`.

#[cfg(not(feature = "daemon"))]
fn main() {}

#[cfg(feature = "daemon")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::{env, fs, path::PathBuf};

    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("limiter/v1/limiter.proto")?;
    fs::write(out.join("descriptor.bin"), compiler.encode_file_descriptor_set())?;

    let stubs = tonic_prost_build::configure().build_transport(false).btree_map(".");
    let server = stubs.clone().build_client(false).codec_path("crate::grpc::codec::Codec");
    server.compile_fds(compiler.file_descriptor_set())?;

    // The tests send what no well-typed client can, so they get bare stubs of their own.
    fs::create_dir_all(out.join("tests"))?;
    stubs
        .build_server(false)
        .out_dir(out.join("tests"))
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

//! Generates the gRPC stubs from the protos, with no `protoc`.

use std::path::PathBuf;
use std::{env, fs};

use prost_types::DescriptorProto;
use prost_types::field_descriptor_proto::Type;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("limiter/v1/limiter.proto")?;
    fs::write(out.join("descriptor.bin"), compiler.encode_file_descriptor_set())?;

    // The messages are the client's. `AllowStream` is served without tonic, in `server/stream.rs`.
    let stubs = tonic_prost_build::configure().build_transport(false).btree_map(".");
    let server = stubs.clone().build_client(false).codec_path("crate::grpc::codec::Codec");
    let mut files = compiler.file_descriptor_set();
    for service in files.file.iter_mut().flat_map(|file| &mut file.service) {
        service.method.retain(|method| method.name() != "AllowStream");
    }
    server.extern_path(".limiter.v1", "::limiter_client::proto").compile_fds(files)?;

    // The tests get stubs of their own, as any other program that has only the proto would make them.
    fs::create_dir_all(out.join("tests"))?;
    stubs
        .clone()
        .build_server(false)
        .out_dir(out.join("tests"))
        .compile_fds(compiler.file_descriptor_set())?;

    println!("cargo::rerun-if-changed=src/server/health.proto");
    let mut compiler = protox::Compiler::new(["src"])?;
    compiler.include_source_info(true).open_file("server/health.proto")?;
    fs::write(out.join("health.bin"), compiler.encode_file_descriptor_set())?;
    stubs.build_client(false).compile_fds(compiler.file_descriptor_set())?;

    println!("cargo::rerun-if-changed=src/envoy/ratelimit.proto");
    let mut compiler = protox::Compiler::new(["src"])?;
    compiler.include_source_info(true).include_imports(true).open_file("envoy/ratelimit.proto")?;
    fs::write(out.join("envoy.bin"), compiler.encode_file_descriptor_set())?;
    let mut files = compiler.file_descriptor_set();
    let messages = files.file.iter_mut().flat_map(|file| &mut file.message_type);
    messages
        .filter(|it| ["RateLimitRequest", "RateLimitDescriptor"].contains(&it.name()))
        .for_each(accept_any_bytes);
    let messages_only = tonic_prost_build::configure().build_client(false).build_server(false);
    Ok(messages_only.bytes(".").compile_fds(files)?)
}

/// Envoy copies header values into `string` fields even if they are not UTF-8. Refusing those would let
/// an end user fail the call, and so escape the limit. On the wire, `bytes` is the same.
fn accept_any_bytes(message: &mut DescriptorProto) {
    let texts = message.field.iter_mut().filter(|field| field.r#type() == Type::String);
    texts.for_each(|field| field.set_type(Type::Bytes));
    message.nested_type.iter_mut().for_each(accept_any_bytes);
}

//! Generates the gRPC stubs from the proto, with no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut files = protox::compile(["limiter/v1/limiter.proto"], ["proto"])?;
    for file in &mut files.file {
        // The proto's comments are not Rust's, and would be taken for doc tests and links.
        file.source_code_info = None;
        // HTTP headers keep their order as a list of `Entry`, which on the wire is the same as a map.
        let fields = file.message_type.iter_mut().flat_map(|message| &mut message.field);
        for headers in fields.filter(|field| field.name() == "headers") {
            headers.type_name = Some(".limiter.v1.Entry".into());
        }
        // A stream moves each message many times. Boxed, the `stream` benchmark's load is 1.5 times as fast.
        let methods = file.service.iter_mut().flat_map(|service| &mut service.method);
        for stream in methods.filter(|method| method.name() == "AllowStream") {
            (stream.input_type, stream.output_type) =
                (Some(".BoxedRequest".into()), Some(".BoxedResponse".into()));
        }
    }
    let stubs = tonic_prost_build::configure().build_transport(false);
    let stubs = stubs
        .build_server(std::env::var_os("CARGO_FEATURE_TESTING").is_some())
        .generate_default_stubs(true)
        .extern_path(".BoxedRequest", "::std::boxed::Box<super::AllowRequest>")
        .extern_path(".BoxedResponse", "::std::boxed::Box<super::AllowResponse>");
    Ok(stubs.btree_map(".").compile_fds(files)?)
}

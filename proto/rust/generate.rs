//! Generates the Rust stubs for the daemon and for the client. They are the same on the wire as any
//! others, but two changes keep a streamed request from paying for the fields that it does not use.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use prost_types::{DescriptorProto, FileDescriptorSet};
use tonic_prost_build::Builder;

/// These messages become a `Split`, with the fields of these numbers in its rare part.
const RARE_FIELDS: [(&str, &[i32]); 2] =
    [("AllowRequest", &[7, 8]), ("AllowResponse", &[10, 15, 16, 17])];
/// The maps of messages whose names start so become lists of `Entry`, which are quicker to fill.
const WITH_LISTS: [&str; 5] = ["Allow", "Charge", "Refund", "GetKeyRequest", "InspectKeyRequest"];

pub(crate) fn generate(
    mut stubs: Builder,
    mut files: FileDescriptorSet,
) -> Result<(), Box<dyn Error>> {
    let file = files.file.first_mut().ok_or("there is no proto")?;
    // Comments are found by a field's place, which the changes move.
    file.source_code_info = None;
    let messages = &mut file.message_type;
    let has_list =
        |it: &&mut DescriptorProto| WITH_LISTS.iter().any(|name| it.name().starts_with(name));
    messages.iter_mut().filter(has_list).for_each(map_to_list);

    let mut aliases = String::new();
    for (name, rare) in RARE_FIELDS {
        let whole = messages.iter().find(|it| it.name() == name).ok_or(name)?.clone();
        for (part, is_rare) in [("Usual", false), ("Rare", true)] {
            let mut message =
                DescriptorProto { name: Some(format!("{name}{part}")), ..whole.clone() };
            message.field.retain(|field| rare.contains(&field.number()) == is_rare);
            // An optional field has a oneof of its own, and none of them is rare.
            message.oneof_decl.retain(|_| !is_rare);
            messages.push(message);
        }
        let mask: u32 = rare.iter().map(|number| 1 << number).sum();
        aliases += &format!("pub type {name} = Split<{name}Usual, {name}Rare, {mask}>;\n");
        stubs = stubs.extern_path(format!(".limiter.v1.{name}"), name);
    }
    stubs.compile_fds(files)?;

    let generated = Path::new(&env::var("OUT_DIR")?).join("limiter.v1.rs");
    Ok(fs::write(&generated, fs::read_to_string(&generated)? + &aliases)?)
}

fn map_to_list(message: &mut DescriptorProto) {
    let Some(map) = message.nested_type.pop() else { return };
    let field = message.field.iter_mut().find(|it| it.type_name().ends_with(map.name()));
    field.into_iter().for_each(|it| it.type_name = Some(".limiter.v1.Entry".into()));
}

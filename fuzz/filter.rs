//! Fuzzes the only HTTP/2 and HPACK parsing that is limiterd's own. docs/design.md has the command.
#![no_main]

#[path = "../src/server/wire/filter/fields.rs"]
mod fields;
#[path = "../src/server/wire/filter/frames.rs"]
mod frames;

use loona_hpack::Decoder;

const UNREAD: [&str; 3] = [":authority", "user-agent", "te"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&knob, bytes)) = input.split_first() {
        cutting_changes_nothing(bytes, usize::from(knob) + 1);
        only_unread_fields_go(bytes.split(|byte| *byte == knob));
    }
});

fn cutting_changes_nothing(bytes: &[u8], step: usize) {
    let filtered = |step| {
        let (mut filter, mut out) = (frames::Filter::new(), Vec::new());
        filter.push(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &mut Vec::new());
        bytes.chunks(step).for_each(|piece| _ = filter.push(piece, &mut out));
        out
    };
    let whole = filtered(usize::MAX);
    assert!(whole.len() <= bytes.len());
    assert_eq!(filtered(step), whole);
}

/// For as long as another decoder accepts the blocks, it must read the same from the stripped ones.
fn only_unread_fields_go<'a>(blocks: impl Iterator<Item = &'a [u8]>) {
    let mut table = fields::Table::default();
    let [mut original, mut stripped] = [(); 2].map(|()| Decoder::new());
    original.set_max_allowed_table_size(4096);
    for block in blocks {
        let mut out = Vec::new();
        let outcome = table.strip(block, &mut out);
        assert!(out.len() <= block.len());
        let Ok(mut expected) = original.decode(block) else { return };
        expected.retain(|(name, _)| !UNREAD.iter().any(|it| it.as_bytes() == name));
        assert!(outcome.is_ok());
        // That decoder refuses a block that ends in a resize, so a `:method` is put after it.
        out.push(0x82);
        expected.push((b":method".into(), b"GET".into()));
        assert_eq!(stripped.decode(&out).ok(), Some(expected));
    }
}

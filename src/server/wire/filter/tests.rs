//! A model client encodes seeded requests in every way that HPACK allows, and `h2` must read them
//! back through the filter. `fuzz/` does the same for arbitrary bytes, against another decoder.

use std::collections::VecDeque;

use fastrand::Rng;
use tokio::io::AsyncWriteExt;

use super::Filtered;
use super::fields::put_integer;
use super::frames::*;

const HELLO: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// The entries of the static table that the model uses, with their indexes.
const STATIC: [((&str, &str), u32); 7] = [
    ((":authority", ""), 1),
    ((":method", "POST"), 3),
    ((":path", "/"), 4),
    ((":scheme", "http"), 6),
    (("authorization", ""), 23),
    (("content-type", ""), 31),
    (("user-agent", ""), 58),
];
const UNREAD: [&str; 3] = [":authority", "user-agent", "te"];

type Field = (String, String);
/// A request's fields and body.
type Sent = (Vec<Field>, Vec<u8>);

struct Client {
    random: Rng,
    /// Newest first.
    table: VecDeque<Field>,
    table_bytes: usize,
}

impl Client {
    fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), table: VecDeque::new(), table_bytes: 4096 }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Few enough values that many repeat, and enough that the table overflows.
    fn request(&mut self) -> Vec<Field> {
        let long = "|".repeat(self.pick(&[127, 300, 5000, 17_000]));
        let odd = format!("outbound|{}||limiter", self.random.u8(..));
        let authority = self.pick(&["", "a b", "tmp%2Fsock", "host:1", &odd, &odd, &long]).into();
        let path = format!("/{}", self.random.u8(..4));
        let mut fields = vec![
            (":method".into(), "POST".into()),
            (":scheme".into(), "http".into()),
            (":path".into(), path),
        ];
        if self.random.u8(..10) > 0 {
            fields.push((":authority".into(), authority));
        }
        self.random.shuffle(&mut fields);
        for _ in 0..self.random.u8(..10) {
            let name =
                self.pick(&["content-type", "user-agent", "te", "authorization", "0", "1", "2"]);
            let value = "v".repeat(self.pick(&[0, 1, 1, 1, 2, 2, 126, 200]));
            fields.push((name.into(), format!("{value}{}", self.random.u8(..5))));
        }
        if self.random.u8(..50) == 0 {
            fields.push(("large".into(), "v".repeat(40_000)));
        }
        fields
    }

    fn encode(&mut self, fields: &[Field]) -> Vec<u8> {
        let mut block = Vec::new();
        if self.random.u8(..30) == 0 {
            self.table_bytes = self.pick(&[0, 100, 1000, 4096, 4096, 4096]);
            put_integer(&mut block, 0x20, 0x1f, self.table_bytes as u32);
            self.evict();
        }
        fields.iter().for_each(|field| self.encode_field(field, &mut block));
        block
    }

    fn encode_field(&mut self, field @ (name, value): &Field, block: &mut Vec<u8>) {
        let dynamic = self.table.iter().map(|(name, value)| (&**name, &**value)).zip(62..);
        let (mut same, mut same_name) = (Vec::new(), vec![0]);
        for (entry, index) in STATIC.into_iter().chain(dynamic) {
            same.extend((entry == (name, value)).then_some(index));
            same_name.extend((entry.0 == name).then_some(index));
        }
        if !same.is_empty() && self.random.u8(..4) > 0 {
            return put_integer(block, 0x80, 0x7f, self.pick(&same));
        }
        let (flags, mask) = self.pick(&[(0x40, 0x3f), (0x40, 0x3f), (0, 0x0f), (0x10, 0x0f)]);
        let index = self.pick(&same_name);
        put_integer(block, flags, mask, index);
        for text in [name, value].into_iter().skip(usize::from(index > 0)) {
            let (mut coded, is_huffman) = (Vec::new(), self.random.bool());
            match is_huffman {
                true => httlib_huffman::encode(text.as_bytes(), &mut coded).unwrap(),
                false => coded.extend(text.bytes()),
            }
            put_integer(block, u8::from(is_huffman) << 7, 0x7f, coded.len() as u32);
            block.extend(coded);
        }
        if flags == 0x40 {
            self.table.push_front(field.clone());
            self.evict();
        }
    }

    fn evict(&mut self) {
        let size = |(name, value): &Field| name.len() + value.len() + 32;
        while self.table.iter().map(size).sum::<usize>() > self.table_bytes {
            self.table.pop_back();
        }
    }

    /// Cuts the block anywhere, with or without padding and a priority.
    fn put_headers(&mut self, stream: u32, mut block: &[u8], flags: u8, out: &mut Vec<u8>) {
        let flags = flags | self.pick(&[0, PADDED]) | self.pick(&[0, PRIORITY]);
        let mut head = Head { length: 0, kind: HEADERS, flags, stream };
        for cuts_left in (0..7_usize).rev() {
            let length = match cuts_left > 4 && self.random.bool() {
                true => self.random.usize(..=block.len().min(16_000)),
                false => block.len().min(16_000),
            };
            let mut payload = block.split_off(..length).unwrap().to_vec();
            if head.flags & PRIORITY != 0 {
                payload.splice(..0, [0, 0, 0, 0, 7]);
            }
            if head.flags & PADDED != 0 {
                let padding = self.random.u8(..);
                payload = [vec![padding], payload, vec![0; padding.into()]].concat();
            }
            let flags = head.flags | if block.is_empty() { END_HEADERS } else { 0 };
            Head { length: payload.len(), flags, ..head }.put(out);
            out.extend(payload);
            if block.is_empty() {
                return;
            }
            head = Head { kind: CONTINUATION, flags: 0, ..head };
        }
    }

    /// A whole connection's bytes, and the requests in them.
    fn session(&mut self, requests: u32) -> (Vec<u8>, Vec<Sent>) {
        let (mut bytes, mut sent) = (HELLO.to_vec(), Vec::new());
        for stream in (0..requests).map(|it| 2 * it + 1) {
            // A body that looks like a frame of headers.
            let body = self.pick(&[&b""[..], b"\0\0\x01\x01\x04\0\0\0\x01\x81"]).to_vec();
            let fields = self.request();
            let block = self.encode(&fields);
            self.put_headers(stream, &block, u8::from(body.is_empty()) * END_STREAM, &mut bytes);
            if !body.is_empty() {
                Head { length: body.len(), kind: 0, flags: END_STREAM, stream }.put(&mut bytes);
                bytes.extend(&body);
            }
            sent.push((fields, body));
        }
        (bytes, sent)
    }
}

#[tokio::test]
async fn h2_reads_every_field_but_the_unread() {
    for seed in 0..20 {
        let mut client = Client::new(seed);
        let (bytes, sent) = client.session(200);
        let (near, far) = tokio::io::duplex(client.pick(&[61, 1000, 1 << 20]));
        let (mut answers, mut requests) = tokio::io::split(near);
        tokio::spawn(async move { tokio::io::copy(&mut answers, &mut tokio::io::sink()).await });
        let _open =
            tokio::spawn(async move { requests.write_all(&bytes).await.map(|()| requests) });
        let mut server = h2::server::handshake(Filtered::new(&[], far)).await.unwrap();
        let mut received = Vec::new();
        for _ in &sent {
            let (request, respond) = server.accept().await.unwrap().unwrap();
            assert_eq!(request.uri().authority(), None);
            received.push((request, respond));
        }
        tokio::spawn(async move { server.accept().await.map(drop) });
        for ((request, _respond), (mut fields, body)) in received.into_iter().zip(sent) {
            let (head, mut data) = request.into_parts();
            let pseudo = [(":method", head.method.as_str()), (":path", head.uri.path())];
            let others = head.headers.iter().map(|(k, v)| (k.as_str(), v.to_str().unwrap()));
            let read = pseudo.into_iter().chain(others).map(|(k, v)| (k.into(), v.into()));
            let mut read: Vec<Field> = read.collect();
            fields.retain(|(name, _)| !UNREAD.contains(&&**name) && name != ":scheme");
            fields.sort();
            read.sort();
            assert_eq!(read, fields, "seed {seed}");
            assert_eq!(data.data().await.transpose().unwrap().unwrap_or_default(), body);
        }
    }
}

#[test]
fn damaged_input_gives_one_output_however_it_is_cut() {
    let mut failures = 0;
    for seed in 0..1000 {
        let mut client = Client::new(seed);
        let (mut bytes, _) = client.session(3);
        for _ in 0..client.random.u8(..6) {
            let at = client.random.usize(..bytes.len().min(400));
            bytes[at] = client.pick(&[0, 1, 9, 0x7f, 0xbe, 0xff, bytes[at] ^ 4]);
        }
        let filtered = |step| {
            let (mut filter, mut out) = (Filter::new(), Vec::new());
            bytes.chunks(step).for_each(|piece| _ = filter.push(piece, &mut out));
            out
        };
        let whole = filtered(bytes.len());
        assert!(whole.len() <= bytes.len(), "seed {seed}");
        assert_eq!(filtered(client.random.usize(1..200)), whole, "seed {seed}");
        failures += usize::from(whole.ends_with(&[0, 0, 0, CONTINUATION, END_HEADERS, 0, 0, 0, 0]));
    }
    assert!((100..900).contains(&failures), "{failures}");
}

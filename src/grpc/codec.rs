//! Protobuf for tonic, with buffers that suit our messages, and lists that are counted first.

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, EncodeBuf};

/// Each call allocates two buffers, by default of 8 KiB for messages of some 40 bytes.
const START_BYTES: usize = 256;
/// How much of a streamed answer is gathered into one write.
const WRITE_BYTES: usize = 32 << 10;

/// A request whose lists can be counted before it is decoded. Two bytes of a list can decode to a
/// hundred, so afterwards is too late.
pub(crate) trait Counted: Message + Default {
    /// Whether it has `bytes` fields, which can share the memory that it came in.
    const HAS_BYTES: bool = false;

    /// Refuses a request with too long a list.
    fn check_counts(_encoded: &[u8]) -> Result<(), Status> {
        Ok(())
    }
}

/// `encoded` must be in one piece, as tonic's buffer is.
pub(crate) fn decode<M: Counted>(mut encoded: impl Buf) -> Result<M, Status> {
    M::check_counts(encoded.chunk())?;
    let length = encoded.remaining();
    if M::HAS_BYTES {
        return parse(encoded.copy_to_bytes(length));
    }
    parse(encoded.chunk()).inspect(|_| encoded.advance(length))
}

/// Decodes one more request onto the end of `list`, in place.
pub(crate) fn decode_onto<M: Counted>(list: &mut Vec<M>, encoded: &[u8]) -> Result<(), Status> {
    M::check_counts(encoded)?;
    let merged = list.push_mut(M::default()).merge(encoded);
    merged.inspect_err(|_| _ = list.pop()).map_err(|error| Status::internal(error.to_string()))
}

/// Decodes a request as its outline, a message that has only its lists, with `()` for their items.
/// That takes no memory. It is `None` for a request too short to have more than `limit` items.
pub(crate) fn outline<M: Message + Default>(
    encoded: &[u8],
    limit: usize,
) -> Result<Option<M>, Status> {
    (encoded.len() > 2 * limit).then(|| parse(encoded)).transpose()
}

fn parse<M: Message + Default>(encoded: impl Buf) -> Result<M, Status> {
    M::decode(encoded).map_err(|error| Status::internal(error.to_string()))
}

#[derive(Default)]
pub(crate) struct Codec<Out, In>(PhantomData<(Out, In)>);

pub(crate) struct Encoder<Out>(PhantomData<Out>);

pub(crate) struct Decoder<In>(PhantomData<In>);

impl<Out: Message + 'static, In: Counted + 'static> tonic::codec::Codec for Codec<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = Encoder<Out>;
    type Decoder = Decoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        Encoder(PhantomData)
    }

    fn decoder(&mut self) -> Self::Decoder {
        Decoder(PhantomData)
    }
}

impl<Out: Message> tonic::codec::Encoder for Encoder<Out> {
    type Item = Out;
    type Error = Status;

    /// The buffer grows as needed, so the message is not measured first as `encode` would.
    fn encode(&mut self, message: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode_raw(buffer);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(START_BYTES, WRITE_BYTES)
    }
}

impl<In: Counted> tonic::codec::Decoder for Decoder<In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        decode(buffer).map(Some)
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(START_BYTES, WRITE_BYTES)
    }
}

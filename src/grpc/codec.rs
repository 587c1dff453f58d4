//! tonic's protobuf codec, with buffers that suit our messages.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

/// Each call allocates two buffers, by default of 8 KiB for messages of some 40 bytes.
const START_BYTES: usize = 256;
/// How much of a stream's answers is gathered into one write.
const WRITE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(crate) struct Codec<Out, In>(PhantomData<(Out, In)>);

impl<Out: Message + 'static, In: Message + Default + 'static> tonic::codec::Codec
    for Codec<Out, In>
{
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Out, In>::raw_encoder(BufferSettings::new(START_BYTES, WRITE_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<Out, In>::raw_decoder(BufferSettings::new(START_BYTES, WRITE_BYTES))
    }
}

//! Messages on a byte stream: a length, then postcard.

use std::io::Read;

use bstr::BString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tote_rpc::Code;

const MAX_MESSAGE_BYTES: u32 = 64 << 20;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection to the other machine was lost")]
    Lost,
    #[error("the other machine's data was refused: {0}")]
    Refused(String),
    #[error("packing: {0}")]
    Packing(String),
}

impl From<Error> for tote_rpc::Error {
    fn from(error: Error) -> tote_rpc::Error {
        match error {
            Error::Lost => Code::Unreachable.error(error),
            Error::Refused(_) => Code::Refused.error(error),
            Error::Packing(_) => Code::Failed.error(error),
        }
    }
}

pub async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<(), Error> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(packing)?;
    let length = u32::try_from(bytes.len() - 4).map_err(packing)?;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    to.write_all(&bytes).await.map_err(|_| Error::Lost)
}

pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<T, Error> {
    let length = from.read_u32().await.map_err(|_| Error::Lost)?;
    if length > MAX_MESSAGE_BYTES {
        return Err(Error::Refused("a message has over 64 MiB".into()));
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes).await.map_err(|_| Error::Lost)?;
    decode(&bytes)
}

fn packing(cause: impl ToString) -> Error {
    Error::Packing(cause.to_string())
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|cause| match cause {
        postcard::Error::SerdeDeCustom => {
            Error::Refused("it holds a path or a name that is not allowed".into())
        }
        other => Error::Refused(other.to_string()),
    })
}

/// A large value: postcard, then zstd. Packing and opening block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packed(pub BString);

impl Packed {
    pub fn of(value: &impl Serialize) -> Result<Packed, Error> {
        let bytes = postcard::to_stdvec(value).map_err(packing)?;
        Ok(Packed(zstd::bulk::compress(&bytes, 3).map_err(packing)?.into()))
    }

    pub fn open<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let mut bytes = Vec::new();
        let count = zstd::Decoder::with_buffer(&self.0[..])
            .and_then(|decoder| decoder.take(MAX_UNPACKED_BYTES).read_to_end(&mut bytes))
            .map_err(|cause| Error::Refused(cause.to_string()))?;
        if count as u64 == MAX_UNPACKED_BYTES {
            return Err(Error::Refused("it unpacks to more than 256 MiB".into()));
        }
        decode(&bytes)
    }

    pub fn bytes(&self) -> u64 {
        self.0.len() as u64
    }
}

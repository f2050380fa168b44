//! How JavaScript waits for native code.

use std::task::Poll;

use napi::Result;
use napi_derive::napi;
use toolscript::binding;

#[napi]
pub struct Door {
    pub(crate) door: binding::Door,
    #[napi(readonly)]
    pub descriptor: i32,
}

#[napi]
impl Door {
    #[napi(constructor)]
    pub fn open() -> Result<Self> {
        let (door, descriptor) = binding::Door::open()?;
        Ok(Self { door, descriptor })
    }

    #[napi]
    pub fn take(&self) -> Vec<u32> {
        self.door.take()
    }
}

#[napi]
pub struct Stream(pub(crate) binding::Stream);

#[napi]
impl Stream {
    #[napi]
    pub fn connect(&self, door: &Door, ticket: u32) {
        self.0.bell.connect(&door.door, ticket);
    }

    /// The next value as JSON, the empty string at the end, or null if it has to be waited for.
    #[napi]
    pub fn poll(&mut self) -> Option<String> {
        match self.0.poll() {
            Poll::Ready(value) => Some(value.unwrap_or_default()),
            Poll::Pending => None,
        }
    }

    #[napi]
    pub fn close(&mut self) {
        self.0.close();
    }
}

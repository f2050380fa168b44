//! The worker's side of the conversation with the host.

use std::collections::VecDeque;
use std::io;

use bytes::BytesMut;

use crate::protocol::{self, Frames, KEPT_BYTES, Outcome, Port, ToWorker};

pub(super) struct Wire {
    port: Box<dyn Port>,
    frames: Frames,
    /// Events that arrived while the script was waiting for an answer. The host sends only so many
    /// ahead of the script.
    put_off: VecDeque<BytesMut>,

    outgoing: Vec<u8>,
}

impl Wire {
    pub fn new(port: Box<dyn Port>) -> Self {
        Self {
            port,
            frames: Frames::new(usize::MAX),
            put_off: VecDeque::new(),
            outgoing: Vec::new(),
        }
    }

    /// Sends the first frame, which says what build this is. The host times a script from then on.
    pub fn greet(&mut self) {
        self.send(&protocol::fingerprint());
    }

    /// A failure to write means that the host is gone, which the next read reports.
    pub fn send(&mut self, message: &impl serde::Serialize) {
        protocol::encode(message, &mut self.outgoing);
        let _ = self.port.write(&self.outgoing);
        self.outgoing.clear();
        self.outgoing.shrink_to(KEPT_BYTES);
    }

    pub fn receive(&mut self) -> io::Result<BytesMut> {
        match self.put_off.pop_front() {
            Some(frame) => Ok(frame),
            None => self.read(),
        }
    }

    /// Whether more has arrived already.
    pub fn has_more(&self) -> bool {
        !self.put_off.is_empty() || !self.frames.received.is_empty()
    }

    /// The frame of the next answer, or why the run ends first.
    pub fn receive_answer(&mut self) -> Result<BytesMut, Outcome> {
        loop {
            let frame = self.read().map_err(|_| Outcome::Stopped)?;
            match protocol::decode(&frame) {
                Ok(ToWorker::Answer(_)) => return Ok(frame),
                Ok(ToWorker::Stop) | Err(_) => return Err(Outcome::Stopped),
                Ok(_) => self.put_off.push_back(frame),
            }
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.port.is_stopped()
    }

    fn read(&mut self) -> io::Result<BytesMut> {
        loop {
            if let Some(frame) = self.frames.next()? {
                return Ok(frame);
            }
            self.port.read(&mut self.frames.received)?;
        }
    }
}

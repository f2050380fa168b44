//! The worker's side of the conversation with the host.

use std::collections::VecDeque;
use std::io;

use bytes::BytesMut;

use crate::protocol::{self, Frames, FromWorker, KEPT_BYTES, Outcome, Port, ToWorker};

pub(super) struct Wire {
    port: Box<dyn Port>,
    frames: Frames,
    /// Events that arrived while the script was waiting for an answer.
    put_off: VecDeque<BytesMut>,
    put_off_bytes: usize,
    outgoing: Vec<u8>,
}

impl Wire {
    pub fn new(port: Box<dyn Port>) -> Self {
        Self {
            port,
            frames: Frames::new(usize::MAX),
            put_off: VecDeque::new(),
            put_off_bytes: 0,
            outgoing: Vec::new(),
        }
    }

    /// A failure to write means that the host is gone, which the next read reports.
    pub fn send(&mut self, message: &FromWorker) {
        protocol::encode(message, &mut self.outgoing);
        let _ = self.port.write(&self.outgoing);
        self.outgoing.clear();
        self.outgoing.shrink_to(KEPT_BYTES);
    }

    pub fn receive(&mut self) -> io::Result<BytesMut> {
        let Some(frame) = self.put_off.pop_front() else {
            return self.read();
        };
        self.put_off_bytes -= frame.len();
        Ok(frame)
    }

    /// Whether more has arrived already.
    pub fn has_more(&self) -> bool {
        !self.put_off.is_empty() || !self.frames.received.is_empty()
    }

    /// The frame of the next answer, or why the run ends first.
    pub fn receive_answer(&mut self, room: usize) -> Result<BytesMut, Outcome> {
        while self.put_off_bytes <= room {
            let frame = self.read().map_err(|_| Outcome::Stopped)?;
            match protocol::decode(&frame) {
                Ok(ToWorker::Answer(_)) => return Ok(frame),
                Ok(ToWorker::Stop) | Err(_) => return Err(Outcome::Stopped),
                Ok(_) => self.put_off_bytes += frame.len(),
            }
            self.put_off.push_back(frame);
        }
        Err(Outcome::OutOfMemory)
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

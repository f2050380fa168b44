//! Messages as lines on a pair of streams. rmcp's own reader drops a line that it cannot parse,
//! which would leave a request waiting for ever.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use rmcp::ErrorData;
use rmcp::model::{CancelledNotification, ErrorCode, GetExtensions, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, Empty};
use tokio_util::sync::CancellationToken;

use super::bulky;
use super::replies::{self, CallReply};
use super::sending::Sending;
use super::unaddressed::UnaddressedErrors;
use crate::json_size::{JsonScanner, JsonSize};

/// The codes of the errors that stand in for a reply that was lost.
pub(super) const UNREADABLE: ErrorCode = ErrorCode(i32::MIN);
pub(super) const TOO_LONG: ErrorCode = ErrorCode(i32::MIN + 1);
/// The code of an error that came with no id, and has been put down to a call.
pub(super) const UNADDRESSED: ErrorCode = ErrorCode(i32::MIN + 2);
/// The most values in a message that has to be parsed whole, which a tool's result need not be.
const MESSAGE_VALUES: usize = 2_000_000;
/// Enough of a top-level member for its key and an id.
const MEMBER_BYTES: usize = 256;

pub(super) struct Lines<Role: ServiceRole, R, W: AsyncWrite> {
    input: BufReader<R>,
    output: AsyncRwTransport<Role, Empty, W>,
    /// Held while a message is written.
    writing: Arc<tokio::sync::Mutex<()>>,
    max_bytes: usize,
    /// Kept here, since `receive` may be dropped in the middle of a line.
    line: Vec<u8>,
    /// Likewise for the line that is being decoded.
    decoding: Option<BoxFuture<'static, Decoded<Role>>>,
    overflow: Option<Envelope>,
    unaddressed: UnaddressedErrors,
    /// The calls that wait for their replies.
    calls: HashMap<RequestId, Sending>,
    /// Cancelled at the end of the input.
    pub ended: CancellationToken,
}

impl<Role: ServiceRole, R: AsyncRead, W: AsyncWrite + Send + Unpin + 'static> Lines<Role, R, W> {
    pub fn new(input: R, output: W, max_bytes: usize) -> Self {
        let (input, output) = (
            BufReader::new(input),
            AsyncRwTransport::new(tokio::io::empty(), output),
        );
        Self {
            input,
            output,
            writing: Arc::default(),
            max_bytes,
            line: Vec::new(),
            decoding: None,
            overflow: None,
            unaddressed: UnaddressedErrors::default(),
            calls: HashMap::new(),
            ended: CancellationToken::new(),
        }
    }
}

impl<Role, R, W> Transport<Role> for Lines<Role, R, W>
where
    Role: ServiceRole,
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<Role>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let sending = match &message {
            JsonRpcMessage::Request(request) => {
                let sending = request.request.extensions().get::<Sending>().cloned();
                self.unaddressed.note_sent(&request.id, sending.is_some());
                self.calls
                    .extend(sending.clone().map(|sending| (request.id.clone(), sending)));
                sending
            }
            JsonRpcMessage::Notification(news) => {
                let cancelled: Result<CancelledNotification, _> =
                    news.notification.clone().try_into();
                if let Some(call) = cancelled
                    .ok()
                    .and_then(|cancelled| cancelled.params.request_id)
                {
                    self.unaddressed.note_cancelled(&call);
                    self.calls.remove(&call);
                }
                None
            }
            _ => None,
        };
        let (writing, write) = (self.writing.clone(), self.output.send(message));
        async move {
            let _writing = writing.lock().await;
            if sending.is_some_and(|sending| !sending.begin()) {
                return Err(io::Error::other("its run has ended"));
            }
            write.await
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        loop {
            if let Some((call, error)) = self.unaddressed.poll() {
                self.calls.remove(&call);
                let error = ErrorData::new(UNADDRESSED, error.message, error.data);
                return Some(JsonRpcMessage::error(error, Some(call)));
            }
            match self.read_message().await? {
                JsonRpcMessage::Error(error)
                    if self.unaddressed.ours(error.id.as_ref()).is_none() =>
                {
                    self.unaddressed.add(error.error)
                }
                message => {
                    let answered = match &message {
                        JsonRpcMessage::Response(response) => Some(&response.id),
                        JsonRpcMessage::Error(error) => error.id.as_ref(),
                        _ => None,
                    };
                    if let Some(call) = self.unaddressed.ours(answered) {
                        self.unaddressed.note_answered(&call);
                        self.calls.remove(&call);
                    }
                    return Some(message);
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}

impl<Role, R, W> Lines<Role, R, W>
where
    Role: ServiceRole,
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    async fn read_message(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        loop {
            match self.decode_next().await? {
                Decoded::Message(message) => return Some(message),
                Decoded::Reply(CallReply { id, response }) => {
                    let call = self.unaddressed.ours(Some(&id));
                    if let Some(sending) = call.and_then(|id| self.calls.get(&id)) {
                        sending.deliver(response);
                    }
                    if let Ok(stand_in) = parse_mended(&replies::stand_in(&id)) {
                        return Some(stand_in);
                    }
                }
                Decoded::Unfinished(envelope) => self.overflow = Some(envelope),
                Decoded::Unusable(Envelope { id: None, .. }, _) => {}
                Decoded::Unusable(envelope, error) if envelope.has_method => {
                    let refusal = ErrorData::invalid_request(error.message, None);
                    tokio::spawn(
                        self.output
                            .send(JsonRpcMessage::error(refusal, envelope.id)),
                    );
                }
                Decoded::Unusable(envelope, error) if envelope.is_rpc => {
                    return Some(JsonRpcMessage::error(error, envelope.id));
                }
                Decoded::Unusable(..) => {}
            }
        }
    }

    /// `None` at the end of the input.
    async fn decode_next(&mut self) -> Option<Decoded<Role>> {
        if self.decoding.is_none() {
            let room = self.max_bytes.saturating_sub(self.line.len()) as u64 + 1;
            let read = (&mut self.input)
                .take(room)
                .read_until(b'\n', &mut self.line)
                .await;
            let line = std::mem::take(&mut self.line);
            if read.is_err() || line.is_empty() {
                self.ended.cancel();
                return None;
            }
            let (overflow, max_bytes) = (self.overflow.take(), self.max_bytes);
            let decoding = bulky::run(line.len(), move || Decoded::of(&line, overflow, max_bytes));
            self.decoding = Some(decoding.boxed());
        }
        let decoded = self.decoding.as_mut()?.await;
        self.decoding = None;
        Some(decoded)
    }
}

enum Decoded<Role: ServiceRole> {
    Message(RxJsonRpcMessage<Role>),
    Reply(CallReply),
    /// A part of a line that is too long.
    Unfinished(Envelope),
    Unusable(Envelope, ErrorData),
}

impl<Role: ServiceRole> Decoded<Role> {
    /// `overflow` is what came before, if `line` is the rest of one that is too long.
    fn of(line: &[u8], overflow: Option<Envelope>, max_bytes: usize) -> Self {
        if line.len() > max_bytes && !line.ends_with(b"\n") {
            return Self::Unfinished(overflow.unwrap_or_default().scan(line));
        }
        let unusable = |envelope: Envelope, code, problem: String| {
            Self::Unusable(envelope.scan(line), ErrorData::new(code, problem, None))
        };
        if let Some(envelope) = overflow {
            return unusable(
                envelope,
                TOO_LONG,
                format!("the message is over {max_bytes} bytes"),
            );
        }
        let text = mend(line);
        if Role::IS_CLIENT
            && let Some(reply) = CallReply::read(&text)
        {
            return Self::Reply(reply);
        }
        if let Err(problem) = check_size(&*text) {
            return unusable(Envelope::default(), TOO_LONG, problem);
        }
        match parse_mended(&text) {
            Ok(message) => Self::Message(message),
            Err(error) if error.is_data() => {
                unusable(Envelope::default(), UNREADABLE, "it is not JSON-RPC".into())
            }
            Err(error) => unusable(Envelope::default(), UNREADABLE, error.to_string()),
        }
    }
}

/// Refuses a message that would take too much memory once it is parsed.
pub(super) fn check_size(message: impl AsRef<[u8]>) -> Result<(), String> {
    let message = message.as_ref();
    if message.len() > MESSAGE_VALUES && JsonSize::of(message).values > MESSAGE_VALUES {
        return Err(format!("the message has over {MESSAGE_VALUES} values"));
    }
    Ok(())
}

/// Parses a line of JSON, after mending its text.
#[cfg(feature = "qwen")]
pub(crate) fn parse<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    parse_mended(&mend(line))
}

/// If it does not fit `T`, it is tried again without its null members.
pub(super) fn parse_mended<T: DeserializeOwned>(line: &str) -> serde_json::Result<T> {
    serde_json::from_str(line).or_else(|_| {
        let mut members: Map<String, Value> = serde_json::from_str(line)?;
        members.retain(|_, value| !value.is_null());
        serde_json::from_value(members.into())
    })
}

/// Puts U+FFFD for bad UTF-8 and for each escaped lone surrogate, and drops a BOM.
pub(super) fn mend(line: &[u8]) -> Cow<'_, str> {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let text = String::from_utf8_lossy(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
    if !text.contains("\\ud") && !text.contains("\\uD") {
        return text;
    }
    let (mut mended, mut rest) = (String::with_capacity(text.len()), &*text);
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        let (length, replacement) = match unit(escape) {
            Some(0xD800..0xDC00) if matches!(unit(&escape[6..]), Some(0xDC00..0xE000)) => {
                (12, None)
            }
            Some(0xD800..0xE000) => (6, Some("\u{fffd}")),
            _ => (escape.ceil_char_boundary(2), None),
        };
        mended.extend([before, replacement.unwrap_or(&escape[..length])]);
        rest = &escape[length..];
    }
    (mended + rest).into()
}

/// The id of a message, which need not be parsed for it.
pub(super) fn id_of(message: &str) -> Option<RequestId> {
    Envelope::default().scan(message.as_bytes()).id
}

/// What the top level of a line says, however long, deep or broken its values are.
#[derive(Default)]
struct Envelope {
    id: Option<RequestId>,
    has_method: bool,
    /// Tells a reply from a line of a log that has an `id`.
    is_rpc: bool,
    member: Vec<u8>,
    scanner: JsonScanner,
}

impl Envelope {
    fn scan(mut self, bytes: &[u8]) -> Self {
        for &byte in bytes {
            let depth = self.scanner.depth;
            let in_string = self.scanner.read(byte);
            if byte == b'\n' {
                self.scanner.depth = 0;
            }
            if self.scanner.depth == 0 || (depth == 1 && byte == b',' && !in_string) {
                self.end_member();
            } else if depth == 1 && self.member.len() < MEMBER_BYTES {
                self.member.push(byte);
            }
        }
        self
    }

    fn end_member(&mut self) {
        match String::from_utf8_lossy(&self.member)
            .split_once(':')
            .map(|(key, value)| (key.trim(), value))
        {
            Some(("\"id\"", id)) => self.id = serde_json::from_str(id).ok(),
            Some(("\"method\"", _)) => self.has_method = true,
            Some(("\"jsonrpc\"" | "\"result\"", _)) => self.is_rpc = true,
            _ => {}
        }
        self.member.clear();
    }
}

/// Reads a line as a server's message and as a client's, whole and as the rest of one that is too long.
#[cfg(fuzzing)]
pub fn fuzz_message(line: &[u8]) {
    let (start, rest) = line.split_at(line.len() / 2);
    Decoded::<rmcp::RoleClient>::of(line, None, usize::MAX);
    Decoded::<rmcp::RoleServer>::of(line, None, usize::MAX);
    Decoded::<rmcp::RoleClient>::of(rest, Some(Envelope::default().scan(start)), usize::MAX);
}

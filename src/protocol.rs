//! What host and worker say to each other: two enums, each message after its length.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::output::ToolErrorKind;

/// A buffer that grew past this is given back once it has served.
pub(crate) const KEPT_BYTES: usize = 1 << 20;

/// Equal in builds whose hosts and workers understand each other: the version, and a hash of the
/// messages and of the script's globals. It is a worker's first frame.
pub(crate) fn fingerprint() -> &'static str {
    const HASH: u32 =
        checksum(include_bytes!("protocol.rs")) ^ checksum(include_bytes!("../js/prelude.js"));
    static FINGERPRINT: LazyLock<String> =
        LazyLock::new(|| format!("{}+{HASH:08x}", env!("CARGO_PKG_VERSION")));
    &FINGERPRINT
}

/// FNV-1a, which can run at compile time.
const fn checksum(mut bytes: &[u8]) -> u32 {
    let mut hash = 0x811c_9dc5_u32;
    while let [byte, rest @ ..] = bytes {
        hash = (hash ^ *byte as u32).wrapping_mul(0x0100_0193);
        bytes = rest;
    }
    hash
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToWorker<'a> {
    Start(#[serde(borrow)] Start<'a>),
    /// An event: the call with this index, in order of making, has ended.
    Settle {
        call: usize,
        result: Result<Payload<'a>, Rejection<'a>>,
    },
    /// An event: this timer is due. The host keeps time so that it can record the order of events.
    Fire {
        timer: u64,
    },
    /// The reply to a [`Query`]: a value, `undefined`, or a message to throw.
    Answer(Result<Option<Payload<'a>>, &'a str>),
    /// An event: a retry has matched its last write, so its clock and chance are its own from here on.
    CaughtUp,
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Start<'a> {
    pub source: &'a str,
    pub inputs: &'a str,
    /// While this stays the same, so do the answers to [`Query::Tool`].
    pub view: (u64, u64),
    pub memory_bytes: usize,
    pub value_bytes: usize,
    pub seed: [u8; 32],
    /// The clock as an earlier life of this run saw it.
    pub clock: ClockRecord,
    /// For a retry, the earlier run's.
    pub inherited: Option<Chance>,
    /// The script is compiled and outlined, and not run.
    pub only_check: bool,
}

/// What a run had of the clock and of random numbers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Chance {
    pub clock: ClockRecord,
    /// Each seed, with how many numbers were drawn before it.
    pub seeds: Vec<(u64, [u8; 32])>,
    /// A retry keeps the seeds after it has caught up.
    pub keeps_seeds: bool,
}

/// Clock readings, with only the changes written down.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClockRecord {
    /// The number of the reading at which the clock changed, and the Unix time in ms from then on.
    pub changes: Vec<(u64, i64)>,
    pub readings: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shape {
    /// A string, unescaped.
    Text,
    Json,
    /// The JSON of an MCP result.
    Mcp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Payload<'a> {
    pub shape: Shape,
    pub text: &'a str,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rejection<'a> {
    pub tool: &'a str,
    pub kind: ToolErrorKind,
    pub message: &'a str,
    /// JSON.
    pub data: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromWorker<'a> {
    /// Arguments that have no JSON form come as an error, which takes its turn like any call.
    Call {
        tool: &'a str,
        args: Result<&'a str, (ToolErrorKind, &'a str)>,
    },
    Text(&'a str),
    Notify(&'a str),
    Yield,
    /// The script waits for the [`ToWorker::Answer`].
    Query(Query<'a>),
    /// The clock showed a new time at this reading.
    ClockChanged {
        reading: u64,
        ms: i64,
    },
    /// How often the clock has been read. It comes before any message that might depend on that.
    ClockRead {
        readings: u64,
    },
    /// Timers are numbered from 1. An interval gets a new number each time that it is armed.
    SetTimer {
        timer: u64,
        delay_ms: u32,
    },
    ClearTimer {
        timer: u64,
    },
    /// The script has begun to use local time, which has these offsets from UTC.
    LocalTime(&'a str),
    Idle(Idle),
    /// The run is over, though the engine has yet to get out of the script.
    Halt(Outcome, Usage),
    /// The last message of a run. The worker is ready for another.
    Done(Outcome, Usage),
    /// Sent before the script runs, unless it is empty.
    Outline(Outline),
    /// After this many random numbers, they stopped being the earlier run's.
    Reseeded {
        draws: u64,
    },
}

/// What in a script can only fail, unless the host knows better. Offsets are into the source.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub tools: Vec<ToolUse>,
    pub names: Vec<UndefinedName>,
    pub uncalled: Vec<UncalledFunction>,
}

/// A function at the top of a script that nothing refers to.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct UncalledFunction {
    pub name: String,
    pub uses_tools: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ToolUse {
    pub name: String,
    pub offset: usize,
    /// A [sketch](crate::sketch), if the tool is called here and nothing would handle a refusal.
    pub args: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct UndefinedName {
    pub name: String,
    pub offset: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Query<'a> {
    /// Answered with whether the tool is ordinary, or with why it cannot be called. A probe, such as
    /// `if (tools.x)`, gets nothing in place of the reason, which takes a search of every name.
    Tool {
        name: &'a str,
        is_probe: bool,
    },
    AllTools,
    Load(&'a str),
    Store {
        key: &'a str,
        json: Option<&'a str>,
    },
    Recall(&'a str),
    Media {
        mime_type: &'a str,
        base64: &'a str,
    },
    TimeZone,
}

/// The script has run as far as it can.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Idle {
    /// How many events it has reacted to.
    pub events: usize,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// Elapsed time while the script ran.
    pub busy: Duration,
    pub timers: usize,
    pub unhandled_rejection: bool,
    /// The heap grew so far that the worker should not be kept for long.
    pub heavy: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Completed,
    Unparsed(Thrown),
    Threw(Thrown),
    Stalled,
    OutOfMemory,
    Stopped,
    /// A fault of the worker's own.
    Broken(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Thrown {
    pub message: String,
    /// In bytes, into [`Start::source`].
    pub offset: Option<usize>,
    /// A call was made since the script last waited, so an `await` may be missing.
    pub call_unawaited: bool,
}

/// Appends `message` to `buffer` as one frame.
pub(crate) fn encode(message: &impl Serialize, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; 4]);
    // Writing these types to memory cannot fail, and the limits keep a frame below 4 GiB.
    let _ = postcard::to_extend(message, buffer);
    let length = (buffer.len() - start - 4) as u32;
    buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(frame: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(frame).map_err(|_| io::Error::other("it sent a garbled message"))
}

/// Cuts a stream of bytes into frames.
#[derive(Debug)]
pub(crate) struct Frames {
    codec: LengthDelimitedCodec,
    pub received: BytesMut,
}

impl Frames {
    pub fn new(max_bytes: usize) -> Self {
        let codec = LengthDelimitedCodec::builder()
            .max_frame_length(max_bytes)
            .new_codec();
        Self {
            codec,
            received: BytesMut::new(),
        }
    }

    pub fn next(&mut self) -> io::Result<Option<BytesMut>> {
        let frame = self.codec.decode(&mut self.received);
        let frame = frame.map_err(|_| io::Error::other("it sent an oversized message"))?;
        if frame.as_ref().is_some_and(|frame| frame.len() > KEPT_BYTES) {
            self.received = BytesMut::from(&self.received[..]);
        }
        Ok(frame)
    }
}

/// A worker's end of its connection to the host.
pub(crate) trait Port {
    /// Hands `bytes` over so that they survive the worker's death. Blocks while the host is behind.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Waits for more bytes and appends them.
    fn read(&mut self, into: &mut BytesMut) -> io::Result<()>;

    /// Whether the host wants the script stopped. A port that cannot tell gets its worker killed.
    fn is_stopped(&self) -> bool {
        false
    }
}

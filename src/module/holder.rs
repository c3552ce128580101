//! The module as the holder: an HTTP filter that keeps a request's headers while the filter before it
//! reads the body. `exchange/upload.rs` says why.
//!
//! The two may run in different VMs, so they talk through the stream's filter state and a shared queue.
//! That takes many calls to Envoy, so in one VM they take the short cuts of `nearby`.

use std::cell::{Cell, RefCell};
use std::panic;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, MapType};
use rustc_hash::FxHashMap;
use tollgate_core::body::{Splice, Splices};
use tollgate_core::classify::Headers;
use tollgate_core::exchange::{HOLDER_HEADER, Ticket};
use tollgate_core::reply::Edit;
use tollgate_core::store::StreamId;

use crate::envoy;
use crate::nearby;
use crate::queue::Queue;

const HEADERS: MapType = MapType::HttpRequestHeaders;
/// Where the holder leaves its [`Ticket`].
const TICKET_PROPERTY: &str = "tollgate.ticket";

thread_local! {
    /// For the requests that have been let go, until their bodies pass.
    static SPLICES: RefCell<FxHashMap<StreamId, Splices>> = RefCell::default();
    /// The request that is being let go, and the queue that has said so.
    static RELEASING: Cell<Option<(Queue, [u8; 4])>> = const { Cell::new(None) };
}

/// This worker's holder.
#[derive(Clone, Copy)]
pub struct Holder {
    queue: Queue,
}

struct HolderStream {
    id: u32,
    holder: Holder,
}

/// Tells the holder to keep the current request.
pub fn address_to_holder() {
    let _ = hostcalls::add_map_value(HEADERS, HOLDER_HEADER, "1");
}

/// The ticket that a holder has left with the current request. A later filter must not find it.
pub fn take_ticket() -> Option<Ticket> {
    let ticket = envoy::property(TICKET_PROPERTY)?.try_into().ok()?;
    envoy::set_property(TICKET_PROPERTY, b"");
    Some(Ticket(ticket))
}

/// Lets a request go in its holder's place, if that is in this VM. Only a root may, since it leaves
/// the holder's stream as Envoy's current one.
pub fn release_nearby(Ticket(ticket): &Ticket, edits: &[Edit]) -> bool {
    let ([queue, stream], _) = ticket.as_chunks() else {
        return false;
    };
    let is_nearby = nearby::has_holder(u32::from_le_bytes(*queue));
    if is_nearby {
        let_go(u32::from_le_bytes(*stream), edits);
    }
    is_nearby
}

/// Tells the holder to let a request go. The message is the stream's number, and then the edits as
/// headers whose names begin with a sign for what to do.
pub fn release(Ticket(ticket): &Ticket, edits: &[Edit]) {
    let Some((queue, stream)) = ticket.split_first_chunk() else {
        return;
    };
    let signed = edits.iter().map(|edit| match edit {
        Edit::Set((name, value)) => (["=", name].concat(), value.as_bytes()),
        Edit::Add((name, value)) => (["+", name].concat(), value.as_bytes()),
        Edit::Remove(name) => (["-", name].concat(), [].as_slice()),
        Edit::Body(Splice { span, bytes }) => {
            (format!("@{}-{}", span.start, span.end), bytes.as_slice())
        }
    });
    let signed: Headers = signed.collect();
    let message = [
        stream,
        &Headers::host_layout(&signed.iter().collect::<Vec<_>>()),
    ]
    .concat();
    Queue(u32::from_le_bytes(*queue)).send(&message);
}

/// The streams among these whose release still waits in its holder's queue, from which it is taken.
pub fn take_back(released: &[(StreamId, Ticket)]) -> Vec<StreamId> {
    let mut by_queue = FxHashMap::<_, FxHashMap<_, _>>::default();
    for (id, Ticket(ticket)) in released {
        if let Some((queue, stream)) = ticket.split_first_chunk() {
            by_queue.entry(*queue).or_default().insert(stream, *id);
        }
    }
    let mut unreleased = Vec::new();
    for (queue, streams) in by_queue {
        Queue(u32::from_le_bytes(queue)).take_back(|message| {
            let id = message
                .get(..size_of::<u32>())
                .and_then(|stream| streams.get(stream));
            unreleased.extend(id);
            id.is_some()
        });
    }
    unreleased
}

/// Makes a panic put back the release that it interrupts, so that [`take_back`] finds that one too.
pub fn leave_release_on_panic() {
    let log = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        log(info);
        if let Some((queue, stream)) = RELEASING.take() {
            queue.send(&stream);
        }
    }));
}

fn let_go(stream: StreamId, edits: &[Edit]) {
    if hostcalls::set_effective_context(stream).is_ok() {
        envoy::edit(HEADERS, edits);
        for edit in edits {
            if let Edit::Body(Splice { span, bytes }) = edit {
                SPLICES.with_borrow_mut(|all| {
                    all.entry(stream)
                        .or_default()
                        .add(span.clone(), bytes.clone())
                });
            }
        }
        let _ = hostcalls::resume_http_request();
    }
}

impl Holder {
    pub fn new() -> Result<Self, &'static str> {
        let queue = Queue::new()?;
        nearby::add_holder(queue.0);
        Ok(Self { queue })
    }

    pub fn stream(self, id: u32) -> Box<dyn HttpContext> {
        Box::new(HolderStream { id, holder: self })
    }

    /// Envoy calls once for each message.
    pub fn release_next(self) {
        let message = self.queue.receive();
        let Some((stream, edits)) = message.split_first_chunk() else {
            return;
        };
        RELEASING.set(Some((self.queue, *stream)));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let read = |(name, value): (&[u8], &[u8])| {
            Some(match name.split_first()? {
                (b'=', name) => Edit::Set((text(name).into(), text(value))),
                (b'+', name) => Edit::Add((text(name).into(), text(value))),
                (b'@', span) => {
                    let (start, end) = str::from_utf8(span).ok()?.split_once('-')?;
                    let (span, bytes) = (start.parse().ok()?..end.parse().ok()?, value.into());
                    Edit::Body(Splice { span, bytes })
                }
                (_, name) => Edit::Remove(text(name)),
            })
        };
        let edits: Vec<_> = Headers::from_host(edits.into())
            .iter()
            .filter_map(read)
            .collect();
        let_go(u32::from_le_bytes(*stream), &edits);
        RELEASING.set(None);
    }
}

impl Drop for HolderStream {
    fn drop(&mut self) {
        self.take_splices();
    }
}

impl HolderStream {
    fn take_splices(&self) -> Option<Splices> {
        SPLICES.with_borrow_mut(|all| {
            if all.is_empty() {
                None
            } else {
                all.remove(&self.id)
            }
        })
    }
}

impl Context for HolderStream {}

impl HttpContext for HolderStream {
    fn on_http_request_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        if end_of_stream {
            return Action::Continue;
        }
        let numbers = u64::from(self.id) << 32 | u64::from(self.holder.queue.0);
        let ticket = Ticket(numbers.to_le_bytes());
        if !nearby::hand_over(ticket) {
            let flag = hostcalls::get_map_value_bytes(HEADERS, HOLDER_HEADER);
            if !matches!(flag, Ok(Some(flag)) if flag == b"1") {
                return Action::Continue;
            }
            envoy::set_property(TICKET_PROPERTY, &ticket.0);
        }
        let _ = hostcalls::set_map_value(HEADERS, HOLDER_HEADER, None);
        Action::Pause
    }

    /// A request that has been let go comes here with all of its body at once.
    fn on_http_request_body(&mut self, size: usize, _: bool) -> Action {
        if let Some(splices) = self.take_splices() {
            let edited = splices.apply(&envoy::buffer(BufferType::HttpRequestBody, size));
            envoy::replace(BufferType::HttpRequestBody, size, &edited);
        }
        Action::Continue
    }
}

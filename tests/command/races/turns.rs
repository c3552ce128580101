//! Two clients of one Redis, whose commands take turns in an order that the test gives.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Condvar, Mutex, OnceLock};

use crate::support::*;

/// Each command that names something of the policy is a step.
const POLICY: &str = "tg1:test:";
/// For each pair, beside those in which one operation runs whole inside the other.
const RANDOM_ORDERS: usize = 2;

pub struct Turns {
    shared: Arc<(Mutex<State>, Condvar)>,
    relays: [Server; 2],
}

#[derive(Default)]
struct State {
    /// Whose step comes next. After the last of these the second client runs to its end, and then the first.
    order: VecDeque<usize>,
    is_running: [bool; 2],
    steps: [usize; 2],
}

impl Turns {
    /// `redis` can be a cluster of one node.
    pub fn before(redis: &Redis) -> Self {
        let shared = Arc::new((Mutex::default(), Condvar::new()));
        let relays = [0, 1].map(|side| {
            let (shared, port, own_port) = (shared.clone(), redis.port, Arc::new(OnceLock::new()));
            let known = own_port.clone();
            let relay =
                Server::start(move |client| relay(client, (port, *known.wait()), side, &shared));
            own_port.set(relay.port).unwrap();
            relay
        });
        Self { shared, relays }
    }

    pub fn url(&self, side: usize) -> String {
        format!("redis://127.0.0.1:{}", self.relays[side].port)
    }

    /// Runs both, and gives their results and how many steps each took. While `second` runs to its end,
    /// `first` stands still, as if it had died.
    pub fn run<T: Send>(
        &self,
        order: &[usize],
        first: impl FnOnce() -> T + Send,
        second: impl FnOnce() -> T,
    ) -> ([T; 2], [usize; 2]) {
        *self.shared.0.lock().unwrap() = State {
            order: order.iter().copied().collect(),
            is_running: [true; 2],
            steps: [0; 2],
        };
        let results = std::thread::scope(|scope| {
            let first = scope.spawn(|| (Leaving(self, 0), first()).1);
            let second = (Leaving(self, 1), second()).1;
            [first.join().unwrap(), second]
        });
        (results, self.shared.0.lock().unwrap().steps)
    }
}

/// Tries the second client whole after each step of the first, and then some random orders. `try_order` is told
/// whether the first stands still half way, and gives how many steps each took.
pub fn try_orders(
    random: &mut fastrand::Rng,
    mut try_order: impl FnMut(&[usize], bool) -> [usize; 2],
) {
    let steps = try_order(&[0; 1000], false);
    for step in 1..steps[0] {
        try_order(&vec![0; step], true);
    }
    for _ in 0..RANDOM_ORDERS {
        let order = (0..3 * (steps[0] + steps[1])).map(|_| random.usize(..2));
        try_order(&Vec::from_iter(order), false);
    }
}

/// Lets the other client go on, even if this one has failed an assertion.
struct Leaving<'a>(&'a Turns, usize);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        let (state, changed) = &*self.0.shared;
        state.lock().unwrap().is_running[self.1] = false;
        changed.notify_all();
    }
}

fn relay(
    client: TcpStream,
    (port, own_port): (u16, u16),
    side: usize,
    (state, changed): &(Mutex<State>, Condvar),
) -> io::Result<()> {
    let (mut client, mut redis) = (
        Messages::on(client)?,
        Messages::on(TcpStream::connect(("127.0.0.1", port))?)?,
    );
    loop {
        let command = client.next()?;
        let is_step = String::from_utf8_lossy(&command).contains(POLICY);
        let is_others_turn = |state: &mut State| {
            state.is_running[1 - side] && *state.order.front().unwrap_or(&1) != side
        };
        let turn = is_step.then(|| {
            changed
                .wait_while(state.lock().unwrap(), is_others_turn)
                .unwrap()
        });
        redis.stream.write_all(&command)?;
        let mut reply = redis.next()?;
        if let Some(mut state) = turn {
            state.order.pop_front();
            state.steps[side] += 1;
            if state.order.front() != Some(&side) {
                changed.notify_all();
            }
        }
        if command.ends_with(b"SLOTS\r\n") {
            let text = String::from_utf8(reply).unwrap();
            reply = text
                .replace(&format!(":{port}\r\n"), &format!(":{own_port}\r\n"))
                .into();
        }
        client.stream.write_all(&reply)?;
    }
}

/// The commands or the replies on a connection.
pub struct Messages {
    pub stream: TcpStream,
    unread: Vec<u8>,
}

impl Messages {
    pub fn on(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            unread: Vec::new(),
        })
    }

    pub fn next(&mut self) -> io::Result<Vec<u8>> {
        loop {
            if let Ok((_, rest)) = tollgate_core::bridge::resp::read(&self.unread) {
                let length = self.unread.len() - rest.len();
                let rest = self.unread.split_off(length);
                return Ok(std::mem::replace(&mut self.unread, rest));
            }
            let mut buffer = [0; 16384];
            match self.stream.read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => self.unread.extend(&buffer[..length]),
            }
        }
    }
}

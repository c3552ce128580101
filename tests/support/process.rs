//! A server process that ends with its test.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, LazyLock};

use super::eventually;
use super::reaper::scratch;

const IS_SHARED: &str = "this process is shared; start it with `Envoy::to_use_up`";

pub struct Process {
    /// `None` for a view of a process that others use too.
    child: Option<Child>,
    id: u32,
    log: Arc<tempfile::NamedTempFile>,
    /// Where in the log this view begins, and what it shows of the time before.
    log_start: usize,
    earlier_log: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new_in(scratch()).unwrap();
        let output = || File::options().append(true).open(log.path()).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .spawn();
        let child = child.unwrap_or_else(|error| {
            panic!(
                "cannot run {:?}: {error}; make installs it",
                command.get_program()
            )
        });
        Self {
            id: child.id(),
            child: Some(child),
            log: log.into(),
            log_start: 0,
            earlier_log: String::new(),
        }
    }

    /// Shows what it logs from the start of `set_up` on, and cannot end it.
    pub fn view_of(&self, set_up: impl FnOnce()) -> Self {
        let length = || std::fs::metadata(self.log_path()).unwrap().len() as usize;
        let before = length();
        set_up();
        let log_start = length();
        // An access log is written late, so its lines from that time are the last test's.
        let meanwhile = self.log_from(before, log_start);
        let lines = meanwhile.split_inclusive('\n');
        Self {
            child: None,
            id: self.id,
            log: self.log.clone(),
            log_start,
            earlier_log: lines.filter(|line| line.starts_with('[')).collect(),
        }
    }

    pub fn log_path(&self) -> &Path {
        self.log.path()
    }

    pub fn wait_for_port(&mut self, port: u16) {
        eventually("the server listens", || {
            assert!(self.is_running(), "the server ended:\n{}", self.log());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn is_running(&mut self) -> bool {
        self.child
            .as_mut()
            .is_none_or(|child| child.try_wait().unwrap().is_none())
    }

    pub fn log(&self) -> String {
        self.earlier_log.clone() + &self.log_from(self.log_start, usize::MAX)
    }

    fn log_from(&self, start: usize, end: usize) -> String {
        let (mut file, mut bytes) = (File::open(self.log_path()).unwrap(), Vec::new());
        file.seek(SeekFrom::Start(start as u64)).unwrap();
        let mut part = file.take((end - start) as u64);
        part.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn signal(&self, name: &str) {
        Self::signal_id(self.id(), name);
    }

    /// For a thread that cannot borrow the process.
    pub fn signal_id(id: u32, name: &str) {
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{name} {id}"))
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn kill(&mut self) {
        let child = self.child.as_mut().expect(IS_SHARED);
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.kill();
        }
    }
}

/// The program in this variable, or else the one on PATH.
pub fn program(variable: &str, name: &str) -> Command {
    Command::new(
        std::env::var_os(variable)
            .filter(|path| !path.is_empty())
            .unwrap_or(name.into()),
    )
}

/// Below the range that the kernel hands out, so that no client takes it before its server does.
pub fn free_port() -> u16 {
    const BLOCK: u16 = 1000;
    // A block's first port stays bound, which keeps other runs of the tests out of the block.
    static OWNED: LazyLock<(u16, TcpListener)> = LazyLock::new(|| {
        let claim = |first| Some((first, TcpListener::bind(("127.0.0.1", first)).ok()?));
        let mut firsts = (12_000..32_000).step_by(BLOCK.into());
        firsts.find_map(claim).expect("twenty runs at once")
    });
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let candidate = || OWNED.0 + NEXT.fetch_add(1, Ordering::Relaxed) % BLOCK;
    std::iter::repeat_with(candidate)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

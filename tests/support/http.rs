//! An HTTP/1.1 client that sends exactly the bytes that it is given.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::Value;
use socket2::{Domain, Socket, Type};

#[derive(Clone)]
pub struct Request {
    line: Vec<u8>,
    headers: Vec<u8>,
    body: Vec<u8>,
    source: IpAddr,
}

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// Keeps its connection between requests.
pub struct Client {
    port: u16,
    connection: Option<BufReader<TcpStream>>,
}

pub fn request(method: &str, path: impl AsRef<[u8]>) -> Request {
    let line = [method.as_bytes(), b" ", path.as_ref(), b" HTTP/1.1\r\n"].concat();
    Request {
        line,
        headers: Vec::new(),
        body: Vec::new(),
        source: [127, 0, 0, 1].into(),
    }
}

pub fn get(path: impl AsRef<[u8]>) -> Request {
    request("GET", path)
}

pub fn post(path: &str) -> Request {
    request("POST", path).body("{}")
}

impl Request {
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers
            .extend([name.as_bytes(), b": ", value.as_ref(), b"\r\n"].concat());
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("authorization", format!("Bearer {key}"))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    /// From 127.0.0.`host`.
    pub fn from(self, host: u8) -> Self {
        Self {
            source: [127, 0, 0, host].into(),
            ..self
        }
    }

    /// Sends it, and reads nothing. Dropping the connection is a client that leaves.
    pub fn open(&self, port: u16) -> TcpStream {
        let mut connection = Client::new(port).connect(self.source).unwrap().into_inner();
        connection
            .set_read_timeout(Some(Duration::from_secs(40)))
            .unwrap();
        connection.write_all(&self.bytes()).unwrap();
        connection
    }

    pub fn bytes(&self) -> Vec<u8> {
        let has_host = self.headers.starts_with(b"host:");
        let host = if has_host { "" } else { "host: api.test\r\n" };
        let length = if self.body.is_empty() {
            String::new()
        } else {
            format!("content-length: {}\r\n", self.body.len())
        };
        [
            &self.line,
            host.as_bytes(),
            &self.headers,
            length.as_bytes(),
            b"\r\n",
            &self.body,
        ]
        .concat()
    }
}

impl Client {
    pub fn new(port: u16) -> Self {
        Self {
            port,
            connection: None,
        }
    }

    pub fn send(&mut self, request: &Request) -> Response {
        self.try_send(request)
            .expect("every request gets an answer")
    }

    pub fn try_send(&mut self, request: &Request) -> io::Result<Response> {
        let mut connection = self
            .connection
            .take()
            .map_or_else(|| self.connect(request.source), Ok)?;
        // A refusal can come, and close the connection, before a large request is written.
        let _ = connection.get_mut().write_all(&request.bytes());
        let (line, headers) = read_head(&mut connection)?;
        let mut response = Response {
            status: line.split(' ').nth(1).unwrap().parse().unwrap(),
            headers,
            body: Vec::new(),
        };
        if !request.line.starts_with(b"HEAD") {
            response.body = read_body(&mut connection, &response.headers)?;
        }
        self.connection = (response.header("connection") != Some("close")).then_some(connection);
        Ok(response)
    }

    fn connect(&self, source: IpAddr) -> io::Result<BufReader<TcpStream>> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        if source != IpAddr::from([127, 0, 0, 1]) {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        socket.connect(&SocketAddr::from(([127, 0, 0, 1], self.port)).into())?;
        socket.set_read_timeout(Some(Duration::from_secs(20)))?;
        socket.set_tcp_nodelay(true)?;
        Ok(BufReader::new(socket.into()))
    }
}

/// The first line and the headers, of a request or a response.
pub fn read_head(input: &mut impl BufRead) -> io::Result<(String, Vec<(String, String)>)> {
    let first = read_line(input)?;
    let mut headers = Vec::new();
    while let Some((name, value)) = read_line(input)?.split_once(':') {
        headers.push((name.to_ascii_lowercase(), value.trim().into()));
    }
    Ok((first, headers))
}

pub fn read_body(input: &mut impl BufRead, headers: &[(String, String)]) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    if let Some(length) = header(headers, "content-length") {
        body.resize(length.parse().unwrap(), 0);
        input.read_exact(&mut body)?;
    } else if header(headers, "transfer-encoding").is_some() {
        loop {
            let size = u64::from_str_radix(&read_line(input)?, 16).unwrap();
            input.take(size).read_to_end(&mut body)?;
            read_line(input)?;
            if size == 0 {
                break;
            }
        }
    }
    Ok(body)
}

pub fn header<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers
        .iter()
        .find(|(known, _)| known == name)
        .map(|(_, value)| value.as_str())
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    match input.read_until(b'\n', &mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(String::from_utf8_lossy(&line).trim_end().into()),
    }
}

impl Response {
    /// None of the headers that tests ask for may come twice.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        assert!(
            self.headers
                .iter()
                .filter(|(known, _)| known == name)
                .count()
                <= 1,
            "{name} comes twice: {self:?}"
        );
        header(&self.headers, name)
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.header(name)
            .unwrap_or_else(|| panic!("no {name}: {self:?}"))
            .parse()
            .unwrap()
    }

    /// The status, `X-RateLimit-Limit` and `X-RateLimit-Remaining`.
    #[track_caller]
    pub fn standing(&self) -> (u16, u64, u64) {
        (
            self.status,
            self.number("x-ratelimit-limit"),
            self.number("x-ratelimit-remaining"),
        )
    }

    pub fn has_limit_headers(&self) -> bool {
        self.headers
            .iter()
            .any(|(name, _)| name.starts_with("x-ratelimit") || name.starts_with("ratelimit"))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Checks all that a flat refusal promises, and returns its body.
    #[track_caller]
    pub fn refusal(&self, status: u16, code: &str) -> Value {
        let body = self.json();
        assert_eq!(
            (self.status, body["error"].as_str()),
            (status, Some(code)),
            "{self:?}"
        );
        assert_eq!(
            (self.header("content-type"), self.header("cache-control")),
            (Some("application/json"), Some("no-store"))
        );
        assert_eq!(
            body["retryAfterSeconds"].as_u64(),
            self.header("retry-after")
                .map(|seconds| seconds.parse().unwrap())
        );
        assert_eq!(
            body.get("retryAfterSeconds").is_some(),
            matches!(status, 429 | 503)
        );
        assert!(
            status != 503 || (!self.has_limit_headers() && self.number("retry-after") == 1),
            "{self:?}"
        );
        let id = body["requestId"]
            .as_str()
            .unwrap()
            .strip_prefix("req_")
            .unwrap();
        let with_journal = self.header("x-tollgate-id").is_some();
        assert_eq!(
            hex::decode(id).unwrap().len(),
            if with_journal { 12 } else { 10 }
        );
        body
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} {:?} {}", self.status, self.headers, self.text())
    }
}

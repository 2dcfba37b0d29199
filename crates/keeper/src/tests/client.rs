//! A client that shows the bytes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::BufMut;

use super::{DEADLINE, Server};
use crate::codec::{Put, Reader, sized};
use crate::machine::{Acl, Perms};
use crate::wire::opcode::*;

pub type Request = (i32, Vec<u8>);

pub fn request(opcode: i32, path: &str, rest: &[u8]) -> Request {
    let mut body = Vec::new();
    body.put_sized(path);
    body.put_slice(rest);
    (opcode, body)
}

pub fn create_as(opcode: i32, path: &str, data: Option<&[u8]>, flags: i32) -> Request {
    let mut rest = Vec::new();
    rest.put_nullable(data);
    rest.put_acl(&[Acl::anyone(Perms::ALL)]);
    rest.put_i32(flags);
    request(opcode, path, &rest)
}

pub fn create(path: &str, flags: i32) -> Request {
    create_as(CREATE, path, None, flags)
}

pub fn create_ttl(path: &str, flags: i32, ms: i64) -> Request {
    let (opcode, mut body) = create_as(CREATE_TTL, path, None, flags);
    body.put_i64(ms);
    (opcode, body)
}

pub fn set(path: &str, data: &[u8], version: i32) -> Request {
    let mut rest = Vec::new();
    rest.put_sized(data);
    rest.put_i32(version);
    request(SET_DATA, path, &rest)
}

pub fn with_number(opcode: i32, path: &str, number: i32) -> Request {
    request(opcode, path, &number.to_be_bytes())
}

pub fn delete(path: &str) -> Request {
    with_number(DELETE, path, -1)
}

pub fn read(opcode: i32, path: &str, watch: bool) -> Request {
    request(opcode, path, &[watch.into()])
}

pub fn set_watches(opcode: i32, seen: i64, lists: &[&[&str]]) -> Request {
    let mut body = seen.to_be_bytes().to_vec();
    lists.iter().for_each(|paths| body.put_list(*paths, Put::put_sized));
    (opcode, body)
}

pub fn part_header(opcode: i32, done: bool, error: i32) -> Vec<u8> {
    [&opcode.to_be_bytes()[..], &[done.into()], &error.to_be_bytes()].concat()
}

pub fn multi(opcode: i32, parts: &[Request]) -> Request {
    let parts = parts.iter().flat_map(|(op, body)| [part_header(*op, false, -1), body.clone()]);
    (opcode, parts.chain([part_header(-1, true, -1)]).flatten().collect())
}

#[derive(Debug, PartialEq)]
pub struct Stat {
    pub czxid: i64,
    pub mzxid: i64,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub owner: i64,
}

pub fn stat(input: &mut Reader) -> Stat {
    let [czxid, mzxid, ctime, mtime] = [(); 4].map(|()| input.i64().unwrap());
    let [version, _, _] = [(); 3].map(|()| input.i32().unwrap());
    let [owner, _, _] = [(); 3].map(|()| input.i64().unwrap());
    Stat { czxid, mzxid, ctime, mtime, version, owner }
}

pub struct Client {
    pub socket: TcpStream,
    pub session: i64,
    pub password: [u8; 16],
    pub timeout_ms: i32,
    pub zxid: i64,
    sent: i32,
    answered: i32,
    events: Vec<(i32, String)>,
}

pub fn hello(seen: i64, timeout_ms: i32, session: i64, password: [u8; 16]) -> Vec<u8> {
    let mut out = vec![0; 4];
    out.put_i64(seen);
    out.put_i32(timeout_ms);
    out.put_i64(session);
    out.put_sized(password);
    out
}

impl From<&Server> for SocketAddr {
    fn from(server: &Server) -> SocketAddr {
        server.address()
    }
}

impl Client {
    pub fn unintroduced(server: impl Into<SocketAddr>) -> Client {
        let socket = TcpStream::connect(server.into()).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let (password, events) = ([0; 16], Vec::new());
        Client {
            socket,
            session: 0,
            password,
            timeout_ms: 0,
            zxid: 0,
            sent: 0,
            answered: 0,
            events,
        }
    }

    pub fn connect(
        server: impl Into<SocketAddr>,
        timeout_ms: i32,
        session: i64,
        password: [u8; 16],
    ) -> Client {
        let (server, mut answered) = (server.into(), None);
        // A member turns handshakes away while it has no leader.
        super::wait_until(|| {
            let mut client = Client::unintroduced(server);
            client.send_frame(&[hello(0, timeout_ms, session, password), vec![0]].concat());
            answered = client.socket.peek(&mut [0]).is_ok_and(|read| read > 0).then_some(client);
            answered.is_some()
        });
        let mut client = answered.unwrap();
        let answer = client.frame();
        let mut input = Reader(&answer[4..]);
        (client.timeout_ms, client.session) = (input.i32().unwrap(), input.i64().unwrap());
        client.password = input.bytes().unwrap().try_into().unwrap();
        assert_eq!(input.0, [0], "the read-only flag");
        client
    }

    pub fn resume(&self, server: impl Into<SocketAddr>) -> Client {
        Client::connect(server, self.timeout_ms, self.session, self.password)
    }

    pub fn send_frame(&mut self, frame: &[u8]) {
        let mut out = Vec::new();
        sized(&mut out, |out| out.put_slice(frame));
        self.socket.write_all(&out).unwrap();
    }

    pub fn frame(&mut self) -> Vec<u8> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut frame).unwrap();
        frame
    }

    /// All that comes before the server hangs up.
    pub fn rest(&mut self) -> String {
        let mut rest = String::new();
        if let Err(error) = self.socket.read_to_string(&mut rest) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        rest
    }

    pub fn send(&mut self, (opcode, body): Request) {
        self.sent += 1;
        self.send_frame(&[&self.sent.to_be_bytes()[..], &opcode.to_be_bytes(), &body].concat());
    }

    pub fn receive(&mut self) -> Result<Vec<u8>, i32> {
        loop {
            let frame = self.frame();
            let mut input = Reader(&frame);
            let (xid, zxid, code) =
                (input.i32().unwrap(), input.i64().unwrap(), input.i32().unwrap());
            if xid == -1 {
                let (kind, state) = (input.i32().unwrap(), input.i32().unwrap());
                assert_eq!(state, 3);
                self.events.push((kind, input.text().unwrap().to_owned()));
                continue;
            }
            (self.answered, self.zxid) = (self.answered + 1, zxid);
            assert_eq!(xid, self.answered, "replies keep their order");
            return if code == 0 { Ok(input.0.to_vec()) } else { Err(code) };
        }
    }

    pub fn call(&mut self, request: Request) -> Result<Vec<u8>, i32> {
        self.send(request);
        self.receive()
    }

    pub fn run(&mut self, requests: impl IntoIterator<Item = Request>) {
        requests.into_iter().for_each(|request| drop(self.call(request).unwrap()));
    }

    pub fn stat(&mut self, path: &str) -> Option<Stat> {
        self.call(read(EXISTS, path, false)).ok().map(|body| stat(&mut Reader(&body)))
    }

    pub fn data(&mut self, path: &str) -> Option<Vec<u8>> {
        Reader(&self.call(read(GET_DATA, path, false)).unwrap()).nullable().unwrap().map(Vec::from)
    }

    /// The events so far, as `type path`.
    pub fn events(&mut self) -> Vec<String> {
        self.run([request(SYNC, "/", &[])]);
        self.events.drain(..).map(|(kind, path)| format!("{kind} {path}")).collect()
    }
}

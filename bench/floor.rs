//! The least that a broker can cost: bytes go from a socket to a file, and back, unchecked.
//!
//! A request is a 32-bit length and that many bytes, which are appended and answered with their
//! position. A length of 0 is followed by a position and a count, and answered with those bytes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

const BUFFER_BYTES: usize = 2 << 20;
/// Reading no further ahead than this keeps the bytes in the CPU's cache.
const AHEAD_BYTES: usize = 4 << 10;

unsafe extern "C" {
    fn sendfile(socket: i32, file: i32, position: &mut u64, count: u64) -> isize;
}

fn main() -> io::Result<()> {
    let [_, address, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: floor HOST:PORT FILE"));
    };
    let listener = TcpListener::bind(address)?;
    println!("ready");
    for socket in listener.incoming() {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        serve(socket?, &file)?;
    }
    Ok(())
}

fn serve(mut socket: TcpStream, file: &File) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut buffer, mut answers) = (vec![0; BUFFER_BYTES], Vec::new());
    let (mut filled, mut end) = (0, file.metadata()?.len());
    loop {
        let wanted = request_bytes(&buffer[..filled]).unwrap_or(0) + AHEAD_BYTES;
        match socket.read(&mut buffer[filled..wanted])? {
            0 => return Ok(()),
            count => filled += count,
        }
        let mut rest = &buffer[..filled];
        while let Some(request) = request_bytes(rest).and_then(|size| rest.split_off(..size)) {
            let (length, body) = request.split_at(4);
            if length == [0; 4] {
                send(&socket, file, number(&body[..8]), number(&body[8..]))?;
            } else {
                file.write_all_at(body, end)?;
                answers.extend(end.to_be_bytes());
                end += body.len() as u64;
            }
        }
        let taken = filled - rest.len();
        buffer.copy_within(taken..filled, 0);
        filled -= taken;
        socket.write_all(&answers)?;
        answers.clear();
    }
}

fn request_bytes(unread: &[u8]) -> Option<usize> {
    let length = number(unread.get(..4)?) as usize;
    Some(4 + if length == 0 { 16 } else { length })
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn send(socket: &TcpStream, file: &File, mut position: u64, count: u64) -> io::Result<()> {
    let end = position + count;
    while let left @ 1.. = end - position {
        // SAFETY: both descriptors are open, and the call writes only to `position`.
        if unsafe { sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut position, left) } <= 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

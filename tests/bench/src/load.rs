//! Sends prepared requests as fast as they are answered. A general HTTP client would cost more than the server, and
//! so make all endpoints look alike.

use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use sutler_tests::broker::{PASSWORD, USERNAME};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

const CONNECTIONS: usize = 32;

pub fn anonymous(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: sutler\r\n\r\n")
}

pub fn of_platform(path: &str) -> String {
    let login = BASE64_STANDARD.encode(format!("{USERNAME}:{PASSWORD}"));
    format!("GET {path} HTTP/1.1\r\nhost: sutler\r\nauthorization: Basic {login}\r\nx-broker-api-version: 2.17\r\n\r\n")
}

/// Answers a second, to requests that are picked at random. Each must be a 200.
pub async fn rate(url: &str, requests: &[String], time: Duration) -> f64 {
    let started = Instant::now();
    let connection = async |_| {
        let socket = TcpStream::connect(url.trim_start_matches("http://")).await.expect("a connection");
        let (mut socket, mut buffer, mut answers) = (BufReader::new(socket), Vec::new(), 0);
        while started.elapsed() < time {
            let request = &requests[rand::random_range(0..requests.len())];
            socket.write_all(request.as_bytes()).await.expect("an open connection");
            read_answer(&mut socket, &mut buffer).await;
            answers += 1;
        }
        answers
    };
    f64::from(join_all((0..CONNECTIONS).map(connection)).await.iter().sum::<u32>()) / started.elapsed().as_secs_f64()
}

async fn read_answer(socket: &mut BufReader<TcpStream>, buffer: &mut Vec<u8>) {
    buffer.clear();
    while !buffer.ends_with(b"\r\n\r\n") {
        assert!(socket.read_until(b'\n', buffer).await.expect("an answer") > 0, "the broker hung up");
    }
    let head = str::from_utf8(buffer).expect("a head");
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    buffer.resize(length.expect("a length"), 0);
    socket.read_exact(buffer).await.expect("a body");
}

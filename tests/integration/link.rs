//! A link to a loopback port, which a test can cut and mend.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Link {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    is_dropped: bool,
    connections: Vec<TcpStream>,
}

impl Link {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = link.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let mut state = state.lock().unwrap();
                if state.is_dropped {
                    return;
                }
                if !state.is_cut
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", target))
                {
                    pass_on(&client, &server);
                    pass_on(&server, &client);
                    state.connections.extend([client, server]);
                }
            }
        });
        link
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Hangs up on both ends, and on whoever connects from now on.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        for connection in state.connections.drain(..) {
            _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().is_cut = false;
    }
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    _ = to.set_nodelay(true);
    std::thread::spawn(move || {
        _ = std::io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Write);
    });
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().is_dropped = true;
        // A last connection wakes the thread that accepts them.
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

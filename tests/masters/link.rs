//! A TCP link on loopback that can be cut.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use saltward_tests::free_port;

pub struct Link {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    near: Vec<TcpStream>,
    far: Vec<TcpStream>,
}

impl Link {
    pub fn to(far_port: u16) -> Self {
        let link = Self { port: free_port(), state: Arc::default() };
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", link.port)).unwrap(), link.state.clone());
        spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                if state.is_cut {
                    state.near.push(near);
                } else if let Ok(far) = TcpStream::connect(("127.0.0.1", far_port)) {
                    carry(&near, &far, &shared);
                    carry(&far, &near, &shared);
                    state.near.push(near);
                    state.far.push(far);
                }
            }
        });
        link
    }

    /// The near end hears nothing more, not even that. The far end finds out, as its keepalives would tell it.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        state.far.drain(..).for_each(|far| drop(far.shutdown(Shutdown::Both)));
    }

    pub fn repair(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = false;
        state.near.drain(..).for_each(|near| drop(near.shutdown(Shutdown::Both)));
    }
}

fn carry(from: &TcpStream, to: &TcpStream, state: &Arc<Mutex<State>>) {
    let (mut from, mut to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
    to.set_nodelay(true).unwrap();
    spawn(move || {
        io::copy(&mut from, &mut to).ok();
        if !state.lock().unwrap().is_cut {
            to.shutdown(Shutdown::Both).ok();
        }
    });
}

//! A client that keeps its side of QoS 2 over any number of connections, as MQTT says it must.

use std::collections::VecDeque;

use super::*;

/// So few that each is used again at once.
const PACKET_IDS: u16 = 3;

#[derive(Default)]
pub struct ExactClient {
    /// Topics and payloads, to be published as retained.
    pub unsent: VecDeque<(&'static str, String)>,
    pub received: Vec<String>,
    /// A wait after each publish.
    pub pause: Option<Duration>,
    /// What it would send again.
    flights: VecDeque<(u16, Vec<u8>)>,
    unreleased: Vec<u16>,
}

async fn join(address: SocketAddr) -> Client {
    Client::join(address, &packet(0x10, &[&text("MQTT"), &[4, KEEP, 0, 0], &text("exact")])).await
}

impl ExactClient {
    pub async fn subscribed(address: SocketAddr, filter: &str) -> Self {
        join(address).await.subscribe(filter, 2).await;
        Self::default()
    }

    /// One connection. It lasts until all is sent and `is_enough` has been received, which gives
    /// true, or until `stop`.
    pub async fn run(&mut self, address: SocketAddr, is_enough: impl Fn(&[String]) -> bool, stop: impl Future) -> bool {
        let converse = async {
            let mut client = join(address).await;
            assert!(client.resumed);
            client.send(&self.flights.iter().flat_map(|(_, packet)| packet.clone()).collect::<Vec<_>>()).await;
            loop {
                while let Some(publish) = self.next_publish() {
                    client.send(&publish).await;
                    if let Some(pause) = self.pause {
                        tokio::time::sleep(pause).await;
                    }
                }
                if self.flights.is_empty() && self.unreleased.is_empty() && is_enough(&self.received) {
                    return true;
                }
                let answer = self.answer(&client.next().await.unwrap());
                client.send(&answer).await;
            }
        };
        tokio::select! {
            biased;
            is_done = converse => is_done,
            _ = stop => false,
        }
    }

    fn next_publish(&mut self) -> Option<Vec<u8>> {
        let id = (1..=PACKET_IDS).find(|id| self.flights.iter().all(|(used, _)| used != id))?;
        let (topic, payload) = self.unsent.pop_front()?;
        let packet = publish(QOS_2 | RETAIN, topic, id, payload);
        self.flights.push_back((id, packet.clone()));
        Some(packet)
    }

    /// `packet` must be shorter than 128 bytes.
    fn answer(&mut self, packet: &[u8]) -> Vec<u8> {
        let at = if packet[0] >> 4 == 3 { 4 + usize::from(packet[3]) } else { 2 };
        let id = u16::from_be_bytes([packet[at], packet[at + 1]]);
        match packet[0] {
            PUBREC => {
                self.flights.iter_mut().find(|(used, _)| *used == id).unwrap().1 = step(PUBREL, id);
                step(PUBREL, id)
            }
            PUBCOMP => {
                self.flights.retain(|(used, _)| *used != id);
                Vec::new()
            }
            PUBREL => {
                self.unreleased.retain(|held| *held != id);
                step(PUBCOMP, id)
            }
            _ => {
                if !self.unreleased.contains(&id) {
                    self.unreleased.push(id);
                    self.received.push(String::from_utf8_lossy(&packet[at + 2..]).into());
                }
                step(PUBREC, id)
            }
        }
    }
}

//! A daemon's network, which delays calls and loses requests and replies.

use std::time::Duration;

use tokio::time::sleep;

use super::world::{Part, SharedWorld, World};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Link {
    pub world: SharedWorld,
    pub daemon: usize,
}

impl Link {
    /// `None` if no reply comes. A request that has left is served even if its daemon crashes.
    pub async fn call<T: Send + 'static>(
        &self,
        part: Part,
        loses_one_in: u32,
        serve: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Option<T> {
        let (request_lost, reply_lost, there, back) = {
            let mut world = self.world.get();
            let down = world.is_down(&part);
            let mut delay = || {
                let longest = if world.unlucky(20) { 8_000 } else { 200 };
                Duration::from_millis(world.random.u64(..longest))
            };
            let (there, back) = (delay(), delay());
            (down || world.unlucky(loses_one_in), world.unlucky(loses_one_in), there, back)
        };
        if request_lost {
            sleep(if there < back { there } else { TIMEOUT }).await;
            return None;
        }
        let world = self.world.clone();
        let served = tokio::spawn(async move {
            sleep(there).await;
            serve(&mut world.get())
        });
        let reply = served.await.unwrap();
        sleep(back).await;
        Some(reply).filter(|_| !reply_lost)
    }
}

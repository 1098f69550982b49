//! How many connections there may be, so that no client can crowd out another.
//!
//! This machine and the network have their own places. Until a connection has shown its token it
//! only has one in a queue, from which newcomers push the oldest: a quick handshake always gets through.

use awpd_os::clock::now_ns;
use awpd_world::Allowance;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::Notify;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKES_MAX: usize = 64;
const CONNECTIONS_MAX: usize = 256;
/// For one remote address, handshakes included.
const CONNECTIONS_PER_ADDRESS_MAX: usize = 32;
/// One remote address may start 20 handshakes a second,
const HANDSHAKE_COST_NS: u64 = 50_000_000;
/// and 60 at once.
const HANDSHAKE_BURST_NS: u64 = 3_000_000_000;

#[derive(Default)]
pub struct Places {
    /// For this machine, and for the network.
    pools: [RefCell<Pool>; 2],
    addresses: RefCell<HashMap<IpAddr, Address>>,
}

#[derive(Default)]
struct Pool {
    handshakes: VecDeque<Rc<Notify>>,
    connections: usize,
}

#[derive(Default)]
struct Address {
    places: usize,
    handshakes: Allowance,
}

pub struct Place {
    places: Rc<Places>,
    pub remote_address: Option<IpAddr>,
    /// `None` once the handshake has succeeded.
    pushed_out: Option<Rc<Notify>>,
}

impl Places {
    pub fn take(self: &Rc<Self>, remote_address: Option<IpAddr>) -> Option<Place> {
        if let Some(address) = remote_address {
            let (mut addresses, now_ns) = (self.addresses.borrow_mut(), now_ns());
            if addresses.len() == addresses.capacity() {
                addresses.retain(|_, used| {
                    used.places > 0 || used.handshakes.wait_ns(now_ns, 0).is_some()
                });
            }
            let used = addresses.entry(address).or_default();
            if used.places == CONNECTIONS_PER_ADDRESS_MAX
                || used.handshakes.wait_ns(now_ns, HANDSHAKE_BURST_NS).is_some()
            {
                return None;
            }
            used.places += 1;
            used.handshakes.spend(now_ns, HANDSHAKE_COST_NS);
        }
        let (mut pool, pushed_out) =
            (self.pool(remote_address).borrow_mut(), Rc::<Notify>::default());
        if pool.handshakes.len() == HANDSHAKES_MAX {
            pool.handshakes.pop_front().inspect(|oldest| oldest.notify_one());
        }
        pool.handshakes.push_back(pushed_out.clone());
        Some(Place { places: self.clone(), remote_address, pushed_out: Some(pushed_out) })
    }

    fn pool(&self, remote_address: Option<IpAddr>) -> &RefCell<Pool> {
        &self.pools[usize::from(remote_address.is_some())]
    }

    pub fn are_all_free(&self) -> bool {
        self.pools.iter().all(|pool| pool.borrow().connections == 0)
    }
}

impl Place {
    /// Runs a handshake for as long as it may take. `None` if it failed or there is no room.
    pub async fn shake_hands<T>(
        &mut self,
        handshake: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        let pushed_out = self.pushed_out.clone()?;
        let outcome = tokio::select! {
            outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake) => outcome.ok()??,
            () = pushed_out.notified() => return None,
        };
        let mut pool = self.places.pool(self.remote_address).borrow_mut();
        if pool.connections == CONNECTIONS_MAX {
            return None;
        }
        pool.handshakes.retain(|other| !Rc::ptr_eq(other, &pushed_out));
        (pool.connections, self.pushed_out) = (pool.connections + 1, None);
        Some(outcome)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut pool = self.places.pool(self.remote_address).borrow_mut();
        match &self.pushed_out {
            Some(own) => pool.handshakes.retain(|other| !Rc::ptr_eq(other, own)),
            None => pool.connections -= 1,
        }
        if let Some(address) = self.remote_address {
            self.places.addresses.borrow_mut().entry(address).and_modify(|used| used.places -= 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_network_cannot_take_this_machines_places() {
        let (places, mut held) = (Rc::<Places>::default(), Vec::new());
        for attempt in 0..1000_u32 {
            if let Some(mut place) = places.take(Some([192, 0, 2, (attempt / 50) as u8].into()))
                && place.shake_hands(async { Some(()) }).await.is_some()
            {
                held.push(place);
            }
        }
        let of_first = held.iter().filter(|place| place.remote_address == held[0].remote_address);
        assert_eq!((held.len(), of_first.count()), (CONNECTIONS_MAX, CONNECTIONS_PER_ADDRESS_MAX));
        assert!(places.take(None).unwrap().shake_hands(async { Some(()) }).await.is_some());
        drop(held);
        assert!(places.are_all_free());
    }

    #[test]
    fn an_address_that_keeps_reconnecting_is_slowed() {
        let places = Rc::<Places>::default();
        let admitted = (0..1000).filter(|_| places.take(Some([192, 0, 2, 1].into())).is_some());
        assert!((60..200).contains(&admitted.count()));
        assert!(places.take(Some([192, 0, 2, 2].into())).is_some());
    }
}

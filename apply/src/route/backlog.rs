//! Counts and bounds the messages that are received and not yet acknowledged.
//!
//! Writers settle a whole batch at once. A guard in each message would be safer to forget, but the router and the
//! writers would then contend for these counters at every message.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Semaphore;

use crate::input::Ack;

pub(crate) struct Backlog {
    /// In bytes.
    room: Semaphore,
    capacity: u32,
    messages: AtomicUsize,
}

/// A message's place in the [`Backlog`], to which it must go back unless the worker is ending. Dropping it hands the
/// message back to the input.
pub(crate) struct Ticket {
    ack: Option<Box<dyn Ack>>,
    room: u32,
}

impl Backlog {
    pub(crate) fn new(bytes: NonZeroU32) -> Self {
        Self { room: Semaphore::new(bytes.get() as usize), capacity: bytes.get(), messages: AtomicUsize::new(0) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.load(Ordering::Acquire) == 0
    }

    /// Waits for room, and calls `before_waiting` if it must. What is larger than all the room goes alone.
    pub(super) async fn admit(&self, ack: Option<Box<dyn Ack>>, bytes: usize, before_waiting: impl FnOnce()) -> Ticket {
        let room = bytes.min(self.capacity as usize) as u32;
        match self.room.try_acquire_many(room) {
            Ok(permit) => permit.forget(),
            Err(_) => {
                before_waiting();
                self.room.acquire_many(room).await.expect("the semaphore is never closed").forget();
            }
        }
        self.messages.fetch_add(1, Ordering::Relaxed);
        Ticket { ack, room }
    }

    /// Frees the room of a message that stays unacknowledged.
    pub(crate) fn set_aside(&self, ticket: &mut Ticket) {
        self.room.add_permits(std::mem::take(&mut ticket.room) as usize);
    }

    pub(crate) fn ack(&self, tickets: impl IntoIterator<Item = Ticket>) {
        self.settle(tickets, Ack::ack);
    }

    /// Leaves the messages for the input to deliver again.
    pub(crate) fn hand_back(&self, tickets: impl IntoIterator<Item = Ticket>) {
        self.settle(tickets, drop);
    }

    fn settle(&self, tickets: impl IntoIterator<Item = Ticket>, answer: fn(Box<dyn Ack>)) {
        let (mut bytes, mut messages) = (0, 0);
        for Ticket { ack, room } in tickets {
            ack.into_iter().for_each(answer);
            (bytes, messages) = (bytes + room as usize, messages + 1);
        }
        self.room.add_permits(bytes);
        self.messages.fetch_sub(messages, Ordering::Release);
    }
}

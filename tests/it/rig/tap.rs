//! An output that keeps what a producer sends, and can hold messages back.

use std::sync::{Arc, Mutex};

use deltaline_envelope::Message;
use deltaline_producer::output::{Confirmation, Output};
use tokio_util::sync::CancellationToken;

type Rule = Box<dyn FnMut(&Message) -> bool + Send>;

#[derive(Clone, Default)]
pub struct Tap {
    state: Arc<Mutex<State>>,
    released: CancellationToken,
}

#[derive(Default)]
struct State {
    holds: Option<Rule>,
    stored: Vec<Message>,
    held: Vec<Message>,
}

impl Tap {
    /// Neither stores nor confirms the messages that `rule` picks, until they are released.
    pub fn holding(rule: impl FnMut(&Message) -> bool + Send + 'static) -> Self {
        let tap = Self::default();
        tap.state.lock().unwrap().holds = Some(Box::new(rule));
        tap
    }

    /// Holds all but the first `count` messages.
    pub fn accepting(count: usize) -> Self {
        let mut seen = 0;
        Self::holding(move |_| {
            seen += 1;
            seen > count
        })
    }

    pub fn release(&self) {
        let State { holds, stored, held } = &mut *self.state.lock().unwrap();
        *holds = None;
        stored.append(held);
        self.released.cancel();
    }

    pub fn stored(&self) -> Vec<Message> {
        self.state.lock().unwrap().stored.clone()
    }

    pub fn is_holding(&self) -> bool {
        !self.state.lock().unwrap().held.is_empty()
    }
}

impl Output for Tap {
    fn send(&mut self, messages: Vec<Message>) -> Confirmation {
        let mut state = self.state.lock().unwrap();
        let (held, stored): (Vec<_>, Vec<_>) =
            messages.into_iter().partition(|message| state.holds.as_mut().is_some_and(|holds| holds(message)));
        let released = (!held.is_empty()).then(|| self.released.clone());
        state.held.extend(held);
        state.stored.extend(stored);
        Box::pin(async move {
            if let Some(released) = released {
                released.cancelled().await;
            }
            Ok(())
        })
    }
}

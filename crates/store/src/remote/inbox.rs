//! How messages get to the engine's task, and when that is woken.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Notify, mpsc};

pub(super) struct Inbox<T> {
    sender: mpsc::UnboundedSender<T>,
    alarm: Arc<Alarm>,
}

pub(super) struct Receiver<T> {
    messages: mpsc::UnboundedReceiver<T>,
    alarm: Arc<Alarm>,
}

#[derive(Default)]
struct Alarm {
    notify: Notify,
    is_set: AtomicBool,
}

/// It goes off when this is dropped, so that a runtime which stops cannot leave it set.
struct SetAlarm(Arc<Alarm>);

impl Drop for SetAlarm {
    fn drop(&mut self) {
        self.0.is_set.store(false, SeqCst);
        self.0.notify.notify_one();
    }
}

pub(super) fn inbox<T>() -> (Inbox<T>, Receiver<T>) {
    let ((sender, messages), alarm) = (mpsc::unbounded_channel(), Arc::<Alarm>::default());
    (Inbox { sender, alarm: alarm.clone() }, Receiver { messages, alarm })
}

impl<T> Inbox<T> {
    pub(super) fn send(&self, message: T) {
        _ = self.sender.send(message);
        self.alarm.notify.notify_one();
    }

    /// Wakes the task only once this thread has read all the calls that have arrived, so that they share an exchange.
    /// One exchange costs as much as dozens of calls.
    pub(super) fn send_with_others(&self, message: T) {
        _ = self.sender.send(message);
        if !self.alarm.is_set.swap(true, SeqCst) {
            let alarm = SetAlarm(self.alarm.clone());
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                drop(alarm);
            });
        }
    }
}

impl<T> Receiver<T> {
    /// Completes when there may be messages.
    pub(super) async fn woken(&self) {
        self.alarm.notify.notified().await;
    }

    pub(super) fn take(&mut self) -> Option<T> {
        self.messages.try_recv().ok()
    }
}

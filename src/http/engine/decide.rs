//! The one path from a request's head to an admission or a denial.

use smallvec::SmallVec;

use super::admission::Admission;
use super::arrival::{Arrival, Later};
use super::key::KeyError;
use super::meter::LimitAsk;
use super::routes::{Matches, RouteTarget};
use super::set::{self, SetAnswer};
use super::step::{Pending, Stop};

impl<'a> Arrival<'a, '_> {
    #[inline(always)]
    pub fn decide(self, admission: &mut Admission) -> Option<Stop> {
        if self.config.is_selective {
            return self.select(admission);
        }
        self.decide_under(&self.config.unrouted, None, admission)
    }

    /// Picks the limits by the request's route, unless it is skipped.
    #[inline(never)]
    fn select(self, admission: &mut Admission) -> Option<Stop> {
        let Self { config, head } = self;
        let (mut matches, mut routed) = (Matches::default(), SmallVec::<[usize; 8]>::new());
        let mut places = &config.unrouted[..];
        if !config.routes.is_empty() {
            let (route, nest) = head.extensions().route_and_nest();
            config.routes.find(RouteTarget { path: head.view.path(), route, nest }, &mut matches);
            matches.limits().for_each(|place| routed.push(place));
            if !routed.is_empty() {
                places.iter().for_each(|place| routed.push(*place));
                if routed.len() > 1 {
                    routed.sort_unstable();
                    routed.dedup();
                }
                places = &routed;
            }
        }
        if matches.is_skipped || config.skips(head) {
            places = &[];
        }
        self.decide_under(places, Some(&matches), admission)
    }

    #[inline(always)]
    fn decide_under(
        self,
        places: &[usize],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        match *places {
            [only] => self.decide_few([only], matches, admission),
            [first, second] => self.decide_few([first, second], matches, admission),
            _ => self.decide_many(places, matches, admission),
        }
    }

    /// With a known number of limits, the compiler leaves the loops out.
    #[inline(never)]
    fn decide_few<const N: usize>(
        self,
        places: [usize; N],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        self.decide_in(&mut [const { LimitAsk::BLANK }; N], &places, matches, admission)
    }

    #[inline(never)]
    fn decide_many(
        self,
        places: &[usize],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        let mut room = SmallVec::<[_; 6]>::new();
        room.resize_with(places.len(), || LimitAsk::BLANK);
        self.decide_in(&mut room, places, matches, admission)
    }

    /// `room` has a blank for each of the `places`. They are filled in where they lie, since moving
    /// what has just been written is slow.
    #[inline(always)]
    fn decide_in(
        self,
        room: &mut [LimitAsk<'a>],
        places: &[usize],
        matches: Option<&Matches<'a>>,
        admission: &mut Admission,
    ) -> Option<Stop> {
        let (config, mut count) = (&**self.config, 0);
        let mut later = Later::new(config);
        for &place in places {
            let (limit, entry) = (&config.limits[place], &mut room[count]);
            entry.place = place;
            let is_asked = match &limit.plain_key {
                Some(key) => {
                    key.write(self.head, &|| matches?.pattern(place), &mut entry.key).map(|()| true)
                }
                None => self.ask(limit, matches, entry, &mut later),
            };
            match is_asked {
                Ok(is_asked) => count += usize::from(is_asked),
                Err(error) => return self.without_key(&error, admission),
            }
        }
        if count < room.len() {
            return self.decide_some(&mut room[..count], later, admission);
        }
        self.decide_set(room, later, admission)
    }

    /// Kept apart, so that the other call has a known number of entries.
    #[inline(never)]
    fn decide_some(
        self,
        entries: &mut [LimitAsk<'a>],
        later: Later,
        admission: &mut Admission,
    ) -> Option<Stop> {
        self.decide_set(entries, later, admission)
    }

    #[inline(always)]
    fn decide_set(
        self,
        entries: &mut [LimitAsk<'a>],
        later: Later,
        admission: &mut Admission,
    ) -> Option<Stop> {
        let mut answer = SetAnswer::unlimited();
        match set::decide(self.config, (entries, later.keeps_charges), &mut answer) {
            None => self.conclude((entries, later), &mut answer, admission).err().map(Stop::Denied),
            Some(answer) => {
                Some(Stop::Pending(Pending::new(self.config, (entries, later), answer)))
            }
        }
    }

    #[cold]
    fn without_key(self, error: &KeyError, admission: &mut Admission) -> Option<Stop> {
        match self.config.keyless(self.head, error) {
            Some(response) => Some(Stop::Denied(Box::new(response))),
            None => self.decide_many(&[], None, admission),
        }
    }
}

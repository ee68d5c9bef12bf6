/* How a team of work-groups shares each layer of an image. A phase is one layer of one image.
 *
 * Each seat in the team has some of a phase's shares as its own, the same part of each image, so
 * that a core mostly reads what it wrote. Whoever has done its own takes those that others have not
 * begun. So a member waits only for shares that are being computed, and the team needs no two of
 * its members to run at once. If such a wait is long, the other has probably lost its core, and the
 * one that waits leaves, to free its own. The last to end a phase never waits, and so goes on.
 *
 * Where each group takes whole images, the last few images each have an *open* team, of one seat.
 * A group that has no image left joins it, and passes through the phases that are over. */
#pragma once
#include "chain/layer.h"

/* Lines of the work counters. A seat's ticket holds a phase, above a count of its taken shares. */
#define COUNTERS_APART 16
enum { ARRIVALS = 0, DEPARTURES = 1, FINISHED = 2 * COUNTERS_APART, TICKETS = 4 * COUNTERS_APART };
#define TICKET_BITS 8

/* An open team has one seat's line. Its host is the group whose workspace it uses, from 1. */
enum { OPEN_FINISHED = 1, OPEN_HOST = 2 };

/* A look at a ticket slows its owner, who is seldom later than this many pauses. */
#define GRACE 16

typedef struct {
    COUNTER counters;
    COUNTER tickets;
    COUNTER finished;
    int size, seat, patience;
    uint phase, target; /* the count of finished shares at which the phase is over */
} team;

INLINE void join_team(team *all, COUNTER counters, int size, int seat, int patience) {
    atomic_inc(counters + ARRIVALS);
    *all = (team){counters, counters + TICKETS, counters + FINISHED, size, seat, patience};
}

INLINE void join_open_team(team *all, COUNTER counters, int number, int patience) {
    COUNTER own = counters + TICKETS + number * COUNTERS_APART;
    *all = (team){counters, own, own + OPEN_FINISHED, 1, 0, patience};
}

/* Counts wrap, and a member is never 2**31 shares ahead or behind. */
INLINE bool is_phase_over(const team *all) { return as_int(*all->finished - all->target) >= 0; }

/* One of a seat's shares that nobody has begun, or -1. */
INLINE int take_share(const team *all, int seat, int shares) {
    const int first = (seat * shares + all->size - 1) / all->size;
    const int end = ((seat + 1) * shares + all->size - 1) / all->size;
    COUNTER ticket = all->tickets + seat * COUNTERS_APART;
    const uint start = all->phase << TICKET_BITS;
    while (first < end) {
        const uint seen = *ticket, next = max(seen, start);
        if (next - start >= (uint)(end - first)) break;
        if (atomic_cmpxchg(ticket, seen, next + 1) == seen) return first + (next - start);
    }
    return -1;
}

INLINE void finish_share(const team *all) {
    FENCE_ACROSS_GROUPS();
    atomic_inc(all->finished);
}

INLINE bool ends_within(const team *all, int pauses) {
    NOT_UNROLLED for (int i = 0; i < pauses && !is_phase_over(all); i++)
        SPIN_PAUSE();
    const bool is_over = is_phase_over(all);
    FENCE_ACROSS_GROUPS();
    return is_over;
}

/* Before it takes the shares of other seats. Those that are empty need no grace. */
INLINE bool ends_without_help(const team *all) {
    return ends_within(all, all->counters[ARRIVALS] == (uint)all->size ? GRACE : 0);
}

/* The last to leave puts the counters back to 0. */
INLINE void leave_team(COUNTER counters, int size, int seats) {
    if (atomic_inc(counters + DEPARTURES) != (uint)size - 1) return;
    counters[ARRIVALS] = counters[DEPARTURES] = counters[FINISHED] = 0;
    NOT_UNROLLED for (int seat = 0; seat < seats; seat++) {
        COUNTER own = counters + TICKETS + seat * COUNTERS_APART;
        own[0] = own[OPEN_FINISHED] = own[OPEN_HOST] = 0;
    }
}

/* A record of what is about to be asked of drivers, for the `clquant` command. Each line is in the
 * file before the driver is called, so it outlives a crash. No other process keeps one. */
#ifndef CLQ_RUNTIME_JOURNAL_H
#define CLQ_RUNTIME_JOURNAL_H

#include <stdbool.h>

/* Appends to the file from now on. False, with errno set, if it cannot be opened. */
bool clq_journal_open(const char *path);
bool clq_journal_is_open(void);

/* One line, of three fields with tabs between them. */
void clq_journal_note(const char *event, const char *subject, const char *detail);

#endif

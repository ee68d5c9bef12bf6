/* Finds the drivers and lists their devices, once in a process. */
#ifndef CLQ_RUNTIME_DRIVERS_H
#define CLQ_RUNTIME_DRIVERS_H

#include "runtime/device.h"

/* Each list holds driver libraries, by name or path, and ends with NULL. */
typedef struct {
    bool search_system;               /* ask the loader, then try the well-known drivers */
    const char *const *drivers;       /* opened in any case */
    const char *const *spare_drivers; /* opened only while no usable CPU has been found */
} clq_driver_search;

/* Only the first call searches. The devices stay valid for good. */
bool clq_drivers_load(const clq_driver_search *search, clq_status *status);
int clq_device_count(void);
const clq_device *clq_device_at(int index);

/* Fails in a forked child of a process that loaded drivers, where any driver call may hang. */
bool clq_drivers_usable(clq_status *status);

/* In such a child, and in a process that is ending on Ctrl-C, nothing is released any more. */
void clq_drivers_give_up(void);
bool clq_drivers_are_given_up(void);

#endif

/* Intel's matrix engines, on chips whose smallest sub-group has 16 items. */
#define SUB_GROUP 16
#include "matmul/sub_groups.h"

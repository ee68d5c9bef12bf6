/* Intel's matrix engines, on chips whose smallest sub-group has 8 items. */
#define SUB_GROUP 8
#include "matmul/sub_groups.h"

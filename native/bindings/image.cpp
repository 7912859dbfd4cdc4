#include "glue.h"

namespace recmill::glue {

void bind_image(nb::module_&) {}

}  // namespace recmill::glue

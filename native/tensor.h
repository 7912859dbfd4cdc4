// Reading TensorProto, the output of tf.io.serialize_tensor.
#pragma once

#include <optional>
#include <vector>

#include "buffer.h"

namespace recmill {

constexpr int kStringDtype = 7;

struct TensorType {
  int dtype = 0;  // TensorFlow's code
  std::vector<int64_t> shape;
  bool operator==(const TensorType&) const = default;
};

// The tensor's type, if the bytes are just what serialize_tensor writes.
std::optional<TensorType> strict_tensor_type(Bytes message);

// Appends the elements to `out`, strings as Bytes. A tensor that is not of the expected dtype (0
// for any) or shape (null for any) is refused before anything is allocated.
TensorType read_tensor(Bytes message, int dtype, const std::vector<int64_t>* shape,
                       size_t max_bytes, Buffer& out);

}  // namespace recmill

#include "framing.h"

#include <stdexcept>

#include "fault.h"

namespace recmill {
namespace {

bool payload_is_sound(Bytes payload) {
  return mask_crc(crc32c(payload)) == load<uint32_t>(payload.data() + payload.size());
}

}  // namespace

void seal_frame(uint8_t* frame, size_t payload_size) {
  uint8_t* payload = frame + kHeaderSize;
  store<uint64_t>(frame, payload_size);
  store(frame + 8, mask_crc(crc32c({frame, 8})));
  store(payload + payload_size, mask_crc(crc32c({payload, payload_size})));
}

Scan scan_frames(Bytes bytes, uint64_t max_length) {
  Scan scan;
  while (bytes.size() - scan.consumed >= kHeaderSize) {
    const Bytes rest = bytes.subspan(scan.consumed);
    if (!header_is_sound(rest.data())) {
      scan.problem = "length_crc";
      break;
    }
    const uint64_t length = load<uint64_t>(rest.data());
    if (length > max_length || rest.size() < kFrameSize || length > rest.size() - kFrameSize) {
      scan.next_length = length;
      if (length > max_length) scan.problem = "too_long";
      break;
    }
    const Bytes payload = rest.subspan(kHeaderSize, length);
    if (!payload_is_sound(payload)) {
      scan.problem = "data_crc";
      break;
    }
    scan.payloads.push_back(payload);
    scan.consumed += kFrameSize + length;
  }
  return scan;
}

std::vector<Bytes> check_frames(Bytes bytes, std::span<const int64_t> slot_sizes, bool padded) {
  std::vector<Bytes> payloads(slot_sizes.size());
  for_each_row(slot_sizes.size(), [&](size_t row) {
    const auto slot = static_cast<size_t>(slot_sizes[row]);
    if (slot < kFrameSize || slot > bytes.size()) throw std::out_of_range("slot outside buffer");
    if (!header_is_sound(bytes.data())) throw Fault{"length_crc"};
    const uint64_t length = load<uint64_t>(bytes.data());
    if (padded ? length > slot - kFrameSize : length != slot - kFrameSize) throw Fault{"misplaced"};
    payloads[row] = bytes.subspan(kHeaderSize, length);
    if (!payload_is_sound(payloads[row])) throw Fault{"data_crc"};
    bytes = bytes.subspan(slot);
  });
  return payloads;
}

std::vector<Bytes> Frames::payloads() const {
  std::vector<Bytes> found;
  for (const uint8_t* at = buffer.data(); at != buffer.end();) {
    found.emplace_back(at + kHeaderSize, load<uint64_t>(at));
    at += kFrameSize + found.back().size();
  }
  return found;
}

Frames frame_payloads(std::span<const Bytes> payloads) {
  size_t total = 0;
  for (Bytes payload : payloads) total += kFrameSize + payload.size();
  Frames frames{Buffer(total)};
  uint8_t* at = frames.buffer.data();
  for (Bytes payload : payloads) {
    copy_bytes(at + kHeaderSize, payload);
    seal_frame(at, payload.size());
    at += kFrameSize + payload.size();
  }
  return frames;
}

}  // namespace recmill

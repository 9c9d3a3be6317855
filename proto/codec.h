// What the two halves of Encode and Decode share. Only they include it, since the generated code is heavy.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/cluster.pb.h"
#include "proto/messages.h"

namespace caravan::codec {

inline void WriteStatus(const Status& status, wire::Status* out) {
  out->set_code(static_cast<int>(status.code()));
  out->set_text(std::string(Message(status)));
}

inline Status ReadStatus(const wire::Status& in) { return {static_cast<StatusCode>(in.code()), in.text()}; }

template <class Enum>
StatusOr<Enum> ReadEnum(std::string_view name, uint32_t value, Enum last) {
  if (value > static_cast<uint32_t>(last)) return Invalid("{} {} is unknown", name, value);
  return static_cast<Enum>(value);
}

// The messages of a step.
void Enclose(const Transit& transit, wire::Envelope& envelope);
void Enclose(const StepReport& report, wire::Envelope& envelope);
void Enclose(const PackedMasks& masks, wire::Envelope& envelope);
StatusOr<PeerMessage> Open(const wire::Transit& in, std::vector<float> activations);
StatusOr<PeerMessage> Open(const wire::StepReport& in);
StatusOr<PeerMessage> Open(const wire::PackedMasks& in);

}  // namespace caravan::codec

// What the parts of Encode and Decode share. Only they include it, since the generated code is heavy.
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

// In order_codec.cc: what a worker is to hold, and whom it is to reach.
void WriteHeaders(const std::vector<FileHeader>& headers, google::protobuf::RepeatedPtrField<wire::FileHeader>* out);
std::vector<FileHeader> ReadHeaders(const google::protobuf::RepeatedPtrField<wire::FileHeader>& in);
void WriteSpec(const StageSpec& spec, wire::StageSpec* out);
StatusOr<StageSpec> ReadSpec(const wire::StageSpec& in);
void Enclose(const LoadOrder& order, wire::Envelope& envelope);
void Enclose(const FetchOrder& fetch, wire::Envelope& envelope);
void Enclose(const LinkOrder& order, wire::Envelope& envelope);
void Enclose(const ProbeOrder& order, wire::Envelope& envelope);
StatusOr<LoadOrder> ReadLoadOrder(const wire::LoadOrder& in);
StatusOr<PeerMessage> Open(const wire::LinkOrder& in);
StatusOr<PeerMessage> Open(const wire::Meeting& in);

// In step_codec.cc: the messages of a step.
void Enclose(const Transit& transit, wire::Envelope& envelope);
void Enclose(const StepReport& report, wire::Envelope& envelope);
void Enclose(const LoopTokens& tokens, wire::Envelope& envelope);
void Enclose(const PackedMasks& masks, wire::Envelope& envelope);
StatusOr<PeerMessage> Open(const wire::Transit& in, std::vector<float> activations);
StatusOr<PeerMessage> Open(const wire::StepReport& in);
StatusOr<PeerMessage> OpenLoopTokens(const wire::StepReport& in);
StatusOr<PeerMessage> Open(const wire::PackedMasks& in);

}  // namespace caravan::codec

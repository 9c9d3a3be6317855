// Conversions between the plain structs and protobuf, for Encode and Decode. Only their source files include this
// header, because the generated code is slow to compile.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/cluster.pb.h"
#include "proto/messages.h"

namespace caravan::proto::codec {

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

// These are in order_codec.cc, and cover loading a stage and linking workers.
void WriteHeaders(const std::vector<FileHeader>& headers, google::protobuf::RepeatedPtrField<wire::FileHeader>* out);
std::vector<FileHeader> ReadHeaders(const google::protobuf::RepeatedPtrField<wire::FileHeader>& in);
void WriteSpec(const StageSpec& spec, wire::StageSpec* out);
StatusOr<StageSpec> ReadSpec(const wire::StageSpec& in);
void ToWire(const LoadOrder& order, wire::Envelope& envelope);
void ToWire(const FetchOrder& fetch, wire::Envelope& envelope);
void ToWire(const LinkOrder& order, wire::Envelope& envelope);
void ToWire(const ProbeOrder& order, wire::Envelope& envelope);
StatusOr<LoadOrder> ReadLoadOrder(const wire::LoadOrder& in);
StatusOr<PeerMessage> FromWire(const wire::LinkOrder& in);
StatusOr<PeerMessage> FromWire(const wire::Rendezvous& in);

// These are in step_codec.cc, and cover steps and their results.
void ToWire(const StageInput& input, wire::Envelope& envelope);
void ToWire(const StepReport& report, wire::Envelope& envelope);
void ToWire(const LoopTokens& tokens, wire::Envelope& envelope);
void ToWire(const PackedMasks& masks, wire::Envelope& envelope);
StatusOr<PeerMessage> FromWire(const wire::StageInput& in, std::vector<float> activations);
StatusOr<PeerMessage> FromWire(const wire::StepReport& in);
StatusOr<PeerMessage> LoopTokensFromWire(const wire::StepReport& in);
StatusOr<PeerMessage> FromWire(const wire::PackedMasks& in);

}  // namespace caravan::proto::codec

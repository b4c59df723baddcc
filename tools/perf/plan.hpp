// From the options of `dapple perf` to a list of trials.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cli/command.hpp"
#include "perf/session.hpp"
#include "perf/trial.hpp"

namespace dapple::tool {

class Plan {
 public:
  // Throws UsageError.
  explicit Plan(const Arguments& arguments);

  // Leaves out, with a note, the datagrams that the adapters cannot carry. Throws if none of what
  // was asked for remains.
  [[nodiscard]] std::vector<Trial> trials(std::uint32_t max_datagram) const;
  [[nodiscard]] const Amount& amount() const { return amount_; }
  [[nodiscard]] std::optional<unsigned> own_cpu() const { return cpu(0); }
  [[nodiscard]] std::optional<unsigned> server_cpu() const { return cpu(1); }
  [[nodiscard]] const std::vector<unsigned>& cpus() const { return cpus_; }
  [[nodiscard]] bool threaded() const { return !threads_.empty(); }

 private:
  enum class Measure { kLatency, kRate, kBandwidth };

  [[nodiscard]] std::optional<unsigned> cpu(std::size_t index) const;
  [[nodiscard]] std::vector<std::uint32_t> sizes_for(Measure measure, std::uint32_t largest) const;
  [[nodiscard]] Trial trial_for(Operation operation, Measure measure, std::uint32_t size) const;
  // The trial in each target mode, or with each number of threads.
  [[nodiscard]] std::vector<Trial> variants(Trial trial) const;
  void read_target_modes(const Arguments& arguments);
  void read_threads(const Arguments& arguments);

  std::vector<Operation> operations_;
  std::vector<Measure> measures_;
  std::vector<std::uint32_t> sizes_;
  std::vector<TargetMode> target_modes_;
  std::vector<std::uint32_t> threads_;
  std::optional<std::uint64_t> window_;
  std::vector<unsigned> cpus_;
  Amount amount_;
  Trial common_;
};

}  // namespace dapple::tool

#pragma once

#include "levels/tensor/row_kernel.hpp"

#include <lanewise/dsl.hpp>

#include <variant>

namespace lanewise::inline LANEWISE_ABI::levels {

/// One row of every operand, as pieces that its threads take together.
class Row {
 public:
  struct Piece {
    enum class Of : std::uint8_t { edges, body, staged_body };

    Of of;
    TileLayout layout;
    /// In the body.
    Value first{};
    /// Where the inputs wait in shared memory.
    Value chunk{};

    [[nodiscard]] bool in_body() const { return of != Of::edges; }
  };

  /// Declares the kernel's arguments.
  Row(const RowConfig& config, Arguments& args);

  [[nodiscard]] const Value& width() const { return width_; }
  [[nodiscard]] const Value& body_length() const { return length_; }
  /// This block's place among those that share the row.
  [[nodiscard]] const Value& part() const { return part_; }

  /// A block's last rows may not.
  [[nodiscard]] const Value& exists() const { return row_exists_; }

  [[nodiscard]] Value read(std::size_t operand) const;
  void write(std::size_t operand, const Value& value) const;

  /// Floats arrive as f32. What lies past the piece's end means nothing.
  [[nodiscard]] Tile read(std::size_t operand, const Piece& piece) const;
  void write(std::size_t operand, const Piece& piece, const Tile& values) const;
  [[nodiscard]] GlobalTensor source(std::size_t operand, const Piece& piece) const;
  [[nodiscard]] Tile exists(const Piece& piece) const;
  [[nodiscard]] Tile positions(const Piece& piece) const;

 private:
  void find_edges(std::size_t like);
  [[nodiscard]] const GlobalTensor& line(std::size_t operand) const {
    return std::get<GlobalTensor>(lines_[operand]);
  }
  [[nodiscard]] Value own_thread() const { return thread::index() & (config_.tuning.threads - 1); }

  const RowConfig& config_;
  std::vector<std::variant<Value, GlobalTensor>> lines_;
  Value width_;
  Value part_;
  Value row_exists_;
  Value head_;
  Value length_;
  Value edge_place_;
  Value edge_exists_;
};

Value widened(const Value& value);

}  // namespace lanewise::inline LANEWISE_ABI::levels

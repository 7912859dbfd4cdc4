// The image and JPEG kernels, against plain formulas or the pixels of libjpeg-turbo.
#include <array>
#include <cmath>
#include <numbers>
#include <random>
#include <thread>

#include "crc32c.h"
#include "image/channels.h"
#include "image/exif.h"
#include "image/hsv.h"
#include "image/program.h"
#include "image/repeats.h"
#include "jpeg/batch.h"
#include "reference.h"

using namespace recmill;
using namespace recmill::checks;
using namespace recmill::image;

namespace {

using Pixels = std::vector<uint8_t>;

Pixels noise(size_t size) {
  Pixels pixels(size);
  std::ranges::generate(
      pixels, [random = std::mt19937(0)]() mutable { return static_cast<uint8_t>(random()); });
  return pixels;
}

Program program_of(std::initializer_list<Step> steps) {
  Program program(1 << 20);
  for (int64_t label = 0; const Step& step : steps) program.add(step, label++);
  return program;
}

Buffer run(const Program& program, Bytes image, Layout in, uint64_t key, bool gives_floats) {
  const Outline outline = program.trace(in.height, in.width, key);
  const Layout out{outline.height(), outline.width(), in.channels, gives_floats, false};
  Buffer result(out.size());
  program.run({&image, 1}, in, {&key, 1}, result.data(), out);
  return result;
}

// How much each input counts towards one output, along one axis.
std::vector<double> weights_of(Filter filter, size_t from, size_t to, size_t output) {
  const double scale = double(from) / double(to), centre = (double(output) + 0.5) * scale;
  const auto sinc = [](double x) {
    return x ? std::sin(std::numbers::pi * x) / (std::numbers::pi * x) : 1;
  };
  std::vector<double> weights;
  double total = 0;
  for (size_t at = 0; at < from; ++at) {
    const double x = std::abs(at + 0.5 - centre) / (filter.antialias ? std::max(scale, 1.0) : 1);
    const double cubic = x < 1 ? 1.5 * x * x * x - 2.5 * x * x + 1
                               : (x < 2) * (-0.5 * x * x * x + 2.5 * x * x - 4 * x + 2);
    const double by_method[] = {double(at == size_t(centre)), std::max(1 - x, 0.0), cubic,
                                (x < 3) * sinc(x) * sinc(x / 3)};
    total += weights.emplace_back(by_method[static_cast<int>(filter.method)]);
  }
  for (double& weight : weights) weight /= total;
  return weights;
}

void check_resize(Filter filter, size_t channels) {
  const Layout in{23, 9, channels, false, false};
  const Pixels pixels = noise(in.size());
  const Program program = program_of({Resize{8, 16, Sides::kBoth, filter}, Cast{true}});
  const Buffer result = run(program, pixels, in, 0, true);
  for (size_t i = 0; const float found : result.items<float>()) {
    const auto down = weights_of(filter, in.height, 8, i / channels / 16);
    const auto across = weights_of(filter, in.width, 16, i / channels % 16);
    double expected = 0;
    for (size_t at = 0; at < in.height * in.width; ++at) {
      expected +=
          down[at / in.width] * across[at % in.width] * pixels[at * channels + i % channels];
    }
    REQUIRE(std::abs(found - expected) < 0.01);
    ++i;
  }
}

void test_resizing() {
  for (const Method method :
       {Method::kNearest, Method::kBilinear, Method::kBicubic, Method::kLanczos3}) {
    for (const size_t channels : {1, 3, 5}) {
      check_resize({method, false}, channels);
      check_resize({method, true}, channels);
    }
  }
}

// The mask here is the image's own copy, so it must end as a run with the mask's rules does.
void test_geometry() {
  const Layout in{20, 31, 3, false, false};
  const Pixels pixels = noise(in.size());
  const CropAnyShape crop{0.1, 0.5, 0.75, 1.33, true};
  const auto steps = [&](Method method, float fill) {
    return program_of({crop, Resize{12, 12, Sides::kLonger, {method, false}},
                       PadTo{14, 15, true, false, fill}, Flip{true, 0.5}});
  };
  Program program = steps(Method::kLanczos3, 9);
  program.add(Cast{false}, 4);
  uint32_t windows = 0;
  for (uint64_t key = 0; key < 50; ++key) {
    const auto same = [](const Buffer& a, const Buffer& b) {
      return std::ranges::equal(a.bytes(), b.bytes());
    };
    const Buffer mask = run(program.for_masks(), pixels, in, key, false);
    REQUIRE(mask.size() == 14 * 15 * 3 && mask.data()[0] == 0);
    REQUIRE(same(mask, run(steps(Method::kNearest, 0), pixels, in, key, false)));

    const Buffer whole = run(program, pixels, in, key, false);
    const Outline cut = program.part(0, 1).trace(in.height, in.width, key);
    const Buffer half = run(program.part(0, 1), pixels, in, key, false);
    const Layout between{cut.height(), cut.width(), 3, false, false};
    REQUIRE(same(whole, run(program.part(1, 5), half.bytes(), between, key, false)));

    const Window window = program.reach(in.height, in.width, key).window();
    REQUIRE(window.height == cut.height() && window.width == cut.width());
    Pixels reached(in.size());
    for (size_t y = window.top; y < window.top + window.height; ++y) {
      const size_t at = (y * in.width + window.left) * 3;
      copy_bytes(&reached[at], {&pixels[at], window.width * 3});
    }
    REQUIRE(same(whole, run(program, reached, in, key, false)));
    windows = crc32c({reinterpret_cast<const uint8_t*>(&window), sizeof window}, windows);
  }
  REQUIRE(windows == 0xCC2DAAF0);  // the same draws on every CPU
}

// By way of hue, saturation and value.
std::array<double, 3> change_colour(const uint8_t* rgb, double factor, double turn) {
  const double red = rgb[0], green = rgb[1], blue = rgb[2];
  const double value = std::max({red, green, blue}), range = value - std::min({red, green, blue});
  if (range == 0) return {red, green, blue};
  const double hue = value == red     ? (green - blue) / range
                     : value == green ? (blue - red) / range + 2
                                      : (red - green) / range + 4;
  const auto colour = [&](double sector) {
    const double at = std::fmod(sector + hue + 6 * turn + 12, 6);
    const double saturation = std::min(range / value * factor, 1.0);
    return value * (1 - saturation * std::clamp(std::min(at, 4 - at), 0.0, 1.0));
  };
  return {colour(5), colour(3), colour(1)};
}

template <class T>
void test_hue_and_saturation(double tolerance) {
  constexpr size_t kCount = 203;
  for (const size_t channels : {3, 4}) {
    Pixels pixels = noise(kCount * channels);
    pixels[0] = pixels[1] = pixels[2];
    for (const auto& [factor, turn] : {std::pair{0.3f, 0.0f}, {2.5f, 0}, {1, 0.2f}, {1, -0.5f}}) {
      std::vector<T> found(pixels.begin(), pixels.end());
      turn ? turn_hue(found.data(), kCount, channels, turn)
           : scale_saturation(found.data(), kCount, channels, factor);
      for (size_t i = 0; i < found.size(); ++i) {
        const size_t c = i % channels;
        const double expected = c < 3 ? change_colour(&pixels[i - c], factor, turn)[c] : pixels[i];
        REQUIRE(std::abs(found[i] - expected) < tolerance);
      }
    }
  }
}

void test_channels() {
  constexpr size_t kCount = 67;
  for (const size_t from : {1, 2, 3, 4}) {
    const Pixels pixels = noise(kCount * from);
    for (const size_t to : {1, 3, 4}) {
      Pixels found(kCount * to);
      convert_channels(pixels.data(), from, kCount, to, found.data());
      for (size_t i = 0; i < found.size(); ++i) {
        const uint8_t* pixel = &pixels[i / to * from];
        const auto colour = [&](size_t c) { return pixel[from < 3 ? 0 : c]; };
        const double grey = 0.299 * colour(0) + 0.587 * colour(1) + 0.114 * colour(2);
        const double alpha = from % 2 ? 255 : pixel[from - 1];
        REQUIRE(std::abs(found[i] - (to == 1 ? grey : i % to < 3 ? colour(i % to) : alpha)) < 0.51);
      }
    }
  }
}

void test_exif_and_repeats() {
  const Pixels little = from_hex("45786966000049492a00080000000100120103000100000006000000");
  const Pixels big = from_hex("4d4d002a000000080001011200040000000100000008");
  REQUIRE(exif_orientation(little) == 6 && exif_orientation(big) == 8);
  for (size_t size = 0; size < big.size(); ++size) {
    REQUIRE(exif_orientation(Bytes(big).first(size)) == 1);
  }
  const std::string texts[] = {"ab", "", "ac", "ab", "a", "", "ac"};
  std::vector<Bytes> items;
  for (const std::string& text : texts) items.push_back(as_bytes(text));
  std::array<int64_t, 7> firsts;
  find_first_equal(items, firsts.data());
  REQUIRE(firsts == std::array<int64_t, 7>{0, 1, 2, 0, 4, 1, 2});
}

void test_pixels() {
  Program program(1 << 20);
  const Step steps[] = {Pad{3, 3, 3, 3, true, 0},
                        Crop{30, 31, true},
                        Flip{false, 0.5},
                        Resize{17, 19, Sides::kBoth, {Method::kBilinear, true}},
                        Cast{true},
                        Brightness{63},
                        Contrast{0.2, 1.8},
                        Standardize{}};
  for (const Step& step : steps) program.add(step, 0);
  const Layout in{32, 33, 3, false, false}, out{17, 19, 3, true, true};
  const Pixels pixels = noise(in.size());
  const std::vector<Bytes> images(4, pixels);
  const uint64_t keys[] = {1, 2, 3, 4};
  for (const std::string& path : loop_paths()) {
    use_loop_path(path);
    Buffer result(images.size() * out.size());
    program.run(images, in, keys, result.data(), out);
    std::printf("pixels: %s, %08x\n", path.c_str(), crc32c(result.bytes()));
    REQUIRE(crc32c(result.bytes()) == 0xA8465205);  // the same bits on every CPU
  }
}

// 27 by 36 pixels at 4:2:0, with restart markers and Huffman codes of its own.
constexpr std::string_view kJpeg =
    "ffd8ffe000104a46494600010100000100010000ffdb004300100b0c0e0c0a100e0d0e1211101318281a18161618"
    "3123251d283a333d3c3933383740485c4e404457453738506d51575f626768673e4d71797064785c656763ffdb00"
    "43011112121815182f1a1a2f63423842636363636363636363636363636363636363636363636363636363636363"
    "6363636363636363636363636363636363636363ffc0001108001b002403012200021101031101ffc40019000003"
    "0101010000000000000000000000000506040203ffc4003010000201020403060407000000000000000102030411"
    "00122131051341061422516181327191d11533a1b1c1e1f0ffc40018010003010100000000000000000000000001"
    "02030400ffc4001e110002020105010000000000000000000000010211210413314191f0ffdd00040002ffda000c"
    "03010002110311003f00d7da28ea3f0f79e9ea79261566706f675ea37df4d3e9a5ce22cf10ac9591a2accee9217f"
    "c802c6c45ce9aff787bda5345c4a8054c513cb54405872e6371b9d3dcebf2c20a38788e768e2a098871e2502400f"
    "95f5ff007be034147464a8658f99552784e71913e0bb024dc8163aefe96db15dd985ad6a5792aaa9e68f3158f36b"
    "98747b9b9d7cbdfadf12527312a123a989d1c82aeae5ad72371adef727ea7145d9d11d3c21aa238f34458c4d1e63"
    "6049bee7ae9fce1535743ca18ba3ffd0a0c18cc2be9edf111ed831c0b2038ec220a98d6494bc6d765406c507cb6f"
    "bdbdce54ee713a98a695b4bb3b0c846a2e0017d6dd6f8ec0ef947354d41324c0e50c4f40a7ed8f3aa8923ac95114"
    "0528a6df30a4feb8590f0cba47ffd19515f4d9c2e450ac5cb16bbaa823c3a11ad8ebb618706a891d2a7967961559"
    "e38c8ba8606ea035fd40f4b5f7c67a1a3a7967a78e48832f32d63e5949fdf0f48e471b928e2f053a202a83a784f5"
    "df116d560d0e15c8e7bd72955151d8016d89fadfae0c4ed1544b22cb9daf964ca341b5860c4e5ab8c5d35f7a66da"
    "6bb3ffd9";

// The CRCs are those of libjpeg-turbo's pixels.
void test_jpeg() {
  const std::vector<uint8_t> file = from_hex(kJpeg);
  Program crop(1 << 20);
  crop.add(Crop{9, 10, false}, 0);
  const auto work = [&] {
    const auto header = jpeg::read_header(file);
    REQUIRE(header);
    jpeg::Decoder decoder;
    const uint8_t* whole = decoder.decode(*header, {0, 0, 27, 36}, 3);
    REQUIRE(whole && crc32c({whole, 27 * 36 * 3}) == 0x04FD2299);
    std::array<uint8_t, 9 * 10 * 3> middle;
    const auto place = [&](size_t height, size_t width) {
      return std::pair(middle.data(), Layout{height, width, 3, false, false});
    };
    jpeg::BatchDecoder batch(crop, 3, false);
    REQUIRE(batch.run(file, 0, place) && crc32c(middle) == 0xB6B49834);
    for (size_t size = 0; size < file.size(); ++size)
      REQUIRE(!batch.run({file.data(), size}, 0, place));
  };
  for (const std::string& path : loop_paths()) {
    use_loop_path(path);
    std::jthread other(work);
    work();
    std::printf("JPEG: %s\n", path.c_str());
  }
}

}  // namespace

void test_images() {
  for (const std::string& path : loop_paths()) {
    use_loop_path(path);
    const std::jthread other(test_geometry);
    test_resizing();
  }
  test_hue_and_saturation<float>(0.01);
  test_hue_and_saturation<uint8_t>(1.01);
  test_channels();
  test_exif_and_repeats();
  test_pixels();
  test_jpeg();
}

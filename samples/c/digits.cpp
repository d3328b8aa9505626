// Reads a digit with the model in ../digits.
//
//     migx-aot build ../digits/model.onnx -o digits.migx
//     c++ -std=c++17 digits.cpp $(pkg-config --cflags --libs migx) -o digits && ./digits digits.migx
#include <iostream>
#include <migx.hpp>

int main(int count, char **arguments) try {
    if (count != 2) {
        std::cerr << "usage: " << arguments[0] << " digits.migx\n";
        return 2;
    }
    std::vector<float> pixels = {
        1, 1, 1, 1, 1,
        0, 0, 0, 0, 1,
        0, 0, 0, 1, 0,
        0, 0, 1, 0, 0,
        0, 1, 0, 0, 0,
        0, 1, 0, 0, 0,
        0, 1, 0, 0, 0,
    };
    migx::Session session(migx::Bundle::open(arguments[1]));
    migx::Outputs outputs = session.run({{"image", {1, 1, 7, 5}, pixels}});
    std::cout << "the digit is " << *outputs[0].data<int64_t>() << '\n';
} catch (const migx::Error &error) {
    std::cerr << error.what() << '\n';
    return 1;
}

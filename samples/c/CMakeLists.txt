cmake_minimum_required(VERSION 3.16)
project(digits C)

find_package(migx 0.1 REQUIRED)

add_executable(digits digits.c)
target_link_libraries(digits migx::migx)

add_executable(digits-static digits.c)
target_link_libraries(digits-static migx::static)

"""What is known of Rockchip's NPU."""

"""What is known of Qualcomm's NPU."""
